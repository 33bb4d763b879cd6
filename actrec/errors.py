"""Errors that users can act on. The command line prints them without a traceback."""

from pathlib import Path


class ActrecError(Exception):
    """A problem with the user's input. The message gives the cause and the remedy."""


class BadFile(ActrecError):
    """A file that cannot be used."""

    def __init__(self, path: Path | str, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = Path(path), cause, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}. {self.remedy}."
