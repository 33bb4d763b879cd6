"""The rule for all that a command writes: only a file that actrec wrote, and that is unchanged, is replaced or deleted.

Each output has a hidden record of its files' digests: `.NAME.actrec` beside a file, and `.actrec-files` in a run's
folder. Records are only appended to, and before the file appears, so they are true wherever a process is killed.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Self

from actrec.errors import BadFile

RUN_FOLDERS = ("folds", "examples", "pose")  # a run's files lie in these, or at the top of its folder
_RUN_RECORD = ".actrec-files"
_GROWING, _REMOVED = "growing", "removed"  # in place of a digest


@dataclass(frozen=True)
class Output:
    """The files that a command writes to one destination, and their record."""

    record: Path

    @classmethod
    def at(cls, path: Path) -> Self:
        """A file, and any that go with it, such as a report's tables."""
        return cls(path.with_name(f".{path.name}.actrec"))

    @classmethod
    def of_run(cls, root: Path) -> Self:
        return cls(root / _RUN_RECORD)

    @classmethod
    def run_holding(cls, path: Path) -> Self | None:
        """The run that the file is a part of, if any."""
        roots = [path.parent, *(folder.parent for folder in path.parents if folder.name in RUN_FOLDERS)]
        return next((run for run in map(cls.of_run, roots) if run.record.is_file()), None)

    def written(self, paths: Iterable[Path]) -> list[Path]:
        """Those that are files which actrec wrote, changed since or not."""
        digests = self._read()
        return [path for path in paths if self._name(path) in digests and path.is_file() and not path.is_symlink()]

    def unchanged(self, paths: Iterable[Path]) -> list[Path]:
        """Those that are as actrec wrote them."""
        digests = self._read()
        return [path for path in self.written(paths) if digests[self._name(path)] & {_GROWING, _digest(path)}]

    def in_the_way(self, paths: Iterable[Path]) -> list[Path]:
        """Those that exist and may not be replaced."""
        there = list(filter(os.path.lexists, paths))
        return sorted(set(there) - set(self.unchanged(there))) if there else []

    def require_free(self, paths: Iterable[Path]) -> None:
        for path in self.in_the_way(paths):
            cause = "it was changed after actrec wrote it" if self.written([path]) else "actrec did not write it"
            raise BadFile(path, f"{cause}, so it is not replaced", "Move it away, or send the output elsewhere")

    def place(self, files: Mapping[Path, Path]) -> None:
        """Move finished scratch files (the values) to their paths. All that could be refused is done first."""
        self.require_free(files)
        self._append({path: _digest(scratch) for path, scratch in files.items()})
        for path, scratch in files.items():
            scratch.replace(path)

    def expect(self, path: Path) -> None:
        """A library is about to write this file bit by bit. Whatever it holds is ours, until `adopt`."""
        self.require_free([path])
        self._append({path: _GROWING})

    def adopt(self, paths: Iterable[Path]) -> None:
        """Record files that actrec wrote in some other way than `place`."""
        self._append({path: _digest(path) for path in paths if path.is_file() and not path.is_symlink()})

    def remove(self, paths: list[Path]) -> None:
        """Delete files that are known to be ours, and the folders that this empties."""
        for path in paths:
            path.unlink()
            with suppress(OSError):
                for folder in path.relative_to(self.record.parent).parents[:-1]:
                    (self.record.parent / folder).rmdir()
        self._append(dict.fromkeys(paths, _REMOVED))

    def _name(self, path: Path) -> str:
        """In quotes, so that it takes one line."""
        return json.dumps(path.absolute().relative_to(self.record.parent.absolute()).as_posix())

    def _append(self, digests: Mapping[Path, str]) -> None:
        if digests:
            with self.record.open("a") as file:  # a line starts afresh, as a full disk may have cut the last one
                file.write("".join(f"\n{digest} {self._name(path)}" for path, digest in digests.items()))

    def _read(self) -> dict[str, set[str]]:
        """Every content that each file was written with."""
        digests: dict[str, set[str]] = defaultdict(set)
        text = self.record.read_text("ascii", "replace") if self.record.is_file() else ""
        for digest, name in re.findall(r'^(\w+) (".*")$', text, re.MULTILINE):
            digests[name] = digests[name] - {_GROWING} | {digest}
            if digest == _REMOVED:
                del digests[name]
        return digests


def free_names(path: Path) -> Iterator[Path]:
    """Of a.mp4, a-2.mp4, a-3.mp4 and so on, those that may be written."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return (name for name in names if not Output.at(name).in_the_way([name]))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
