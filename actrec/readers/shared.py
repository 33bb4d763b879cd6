"""A cache for the threads that work on parts of one file."""

import threading
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import TypeVar

Result = TypeVar("Result")


def read_once(read: Callable[..., Result], keep: int = 16) -> Callable[..., Result]:
    """Like `lru_cache`, but a thread waits for a result that another is working on, and does not repeat the work."""
    finding = threading.Lock()

    @lru_cache(keep)
    def slot(*args: Hashable) -> tuple[threading.Lock, Callable[[], Result]]:
        return threading.Lock(), cache(partial(read, *args))

    def shared(*args: Hashable) -> Result:
        with finding:
            reading, result = slot(*args)
        with reading:
            return result()

    return shared
