"""The disk space that the cache takes: measuring it, asking for more, and giving it back."""

import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from filelock import FileLock, Timeout
from rich.filesize import decimal

from actrec.errors import ActrecError
from actrec.features.cache import Kind
from actrec.storage.files import SCRATCH, cache_folder, writing_in

# $ACTREC_CACHE may name a folder that holds other things too, so only these are ever counted or deleted.
_KINDS = get_args(Kind)
SAMPLE = 8  # clips whose entries tell how much space the others will take
_MARGIN = 1.1


def sizes() -> Counter[str]:
    """Bytes of each kind of entry, in all formats."""
    found = Counter(dict.fromkeys(_KINDS, 0))
    for folder in _folders():
        found[folder.parent.name] += sum(file.stat().st_size for file in folder.iterdir() if _is_entry(file))
    return found


def free() -> int:
    return shutil.disk_usage(next(each for each in (cache_folder(), *cache_folder().parents) if each.exists())).free


def require_space(needed: float) -> None:
    if needed * _MARGIN > free():
        raise ActrecError(
            f"The features need about {decimal(int(needed * _MARGIN))} more in {cache_folder()}, and "
            f"{decimal(free())} is free. Free some space (see `actrec cache`), or set $ACTREC_CACHE to a larger disk."
        )


@contextmanager
def in_use() -> Iterator[Path]:
    """Keep the cache from being cleared, by a lock that ends with the process. Yields the lock's file."""
    path = cache_folder() / ".actrec-users" / uuid.uuid4().hex
    with writing_in(cache_folder()):
        (lock := FileLock(path)).acquire()
    try:
        yield path
    finally:
        lock.release()
        path.unlink(missing_ok=True)


def clear() -> None:
    for path in cache_folder().glob(f".actrec-users/{'[0-9a-f]' * 32}"):
        try:
            FileLock(path, blocking=False).acquire().lock.release()
        except Timeout:
            raise ActrecError(f"An experiment is using {cache_folder()}. Clear it when that has ended.") from None
        path.unlink(missing_ok=True)
    for folder in _folders():
        for file in folder.iterdir():
            if _is_entry(file) or SCRATCH.fullmatch(file.name):
                file.unlink()
        with suppress(OSError):  # it holds something else
            folder.rmdir()


def _is_entry(file: Path) -> bool:
    """An entry's name is its record: a digest that begins with its folder's name."""
    return bool(re.fullmatch(rf"{file.parent.name}[0-9a-f]{{30}}\.\w+", file.name))


def _folders() -> list[Path]:
    """The innermost folders, as `cache.entry` names them."""
    return [folder for kind in _KINDS for folder in cache_folder().glob(f"v[0-9]*/{kind}/[0-9a-f][0-9a-f]/")]
