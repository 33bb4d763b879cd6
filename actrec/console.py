"""Messages and progress, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# Names come from users' files, so nothing is read as markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


def progress() -> Progress:
    text = TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=messages, refresh_per_second=2, redirect_stdout=False)
