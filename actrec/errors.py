"""Errors that users can act on. The command line prints them without a traceback."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile


class ActrecError(Exception):
    """A problem with the user's input. The message gives the cause and the remedy."""


class BadFile(ActrecError):
    """A file that cannot be used."""

    def __init__(self, path: Path | str, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = Path(path), cause, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}. {self.remedy}."


def require_within(name: str, value: float, least: float, most: float = math.inf) -> None:
    if not least <= value <= most:
        bounds = f"Make it at least {least}" if most == math.inf else f"Give a number from {least} to {most}"
        raise ActrecError(f"{name} is {value}. {bounds}.")


@contextmanager
def stored(path: Path, *errors: type[Exception], remedy: str = "Copy the whole run again") -> Iterator[None]:
    """Read a file that actrec wrote. `errors` are those of its parser, beside the usual ones."""
    errors += (OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile)
    try:
        yield
    except errors as error:
        raise BadFile(path, "it is missing or damaged", remedy) from error


@contextmanager
def accessing(path: Path | str) -> Iterator[None]:
    """Read a file or a folder of the user's."""
    try:
        yield
    except OSError as error:
        cause = f"it cannot be read ({str(error.strerror or error).lower()})"
        raise BadFile(path, cause, "Check the path and its permissions") from error
