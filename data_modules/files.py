"""Finding a dataset's folder, and looking through it."""

import os
from pathlib import Path

from actrec.errors import BadFile, accessing

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def dataset_folder(root: Path | None, name: str | None) -> Path | None:
    """Give `root`, or its child `name` if it has one. Without a root, give `$ACTREC_DATA/<name>`."""
    if root is None:
        home = os.environ.get("ACTREC_DATA")
        return Path(home, name).expanduser().absolute() if home and name else None
    root = Path(root).expanduser().absolute()
    return root / name if name and (root / name).is_dir() else root


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """List a folder by name, without what operating systems and archivers leave in it."""
    with accessing(folder), os.scandir(folder) as found:
        kept = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Follow links, but not one that leads back to a folder above it."""
    if not entry.is_symlink():
        return entry.is_dir()
    path = Path(entry.path)
    return os.path.isdir(path) and not any(path.samefile(parent) for parent in path.parents)  # noqa: PTH112


def read_text(path: Path) -> str:
    try:
        with accessing(path):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        remedy = 'Save it as UTF-8 text: in a spreadsheet, as "CSV UTF-8"'
        raise BadFile(path, "it is not UTF-8 text", remedy) from error
