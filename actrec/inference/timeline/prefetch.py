"""Running one stage of a pipeline in its own thread."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

_DEPTH = 8  # items by which a stage may run ahead on a file
_POLL = 0.1  # seconds between looks at `stop`, which a signal handler sets


def prefetch(
    items: Iterable[Item], stop: threading.Event, live: Callable[[Item], bool], drop: bool
) -> Generator[Item, None, None]:
    """Yield `items`, worked out ahead in a thread, until they end or `stop` is set. Their error is raised here.

    At most one live item waits. With `drop`, a newer one takes its place; without, the thread waits too.
    """
    waiting: deque[Item] = deque()
    changed, closed = threading.Condition(), threading.Event()
    ending: list[BaseException | None] = []

    def fill() -> None:
        try:
            for item in items:
                with changed:
                    if live(item) and drop:
                        waiting.clear()
                    waiting.append(item)
                    changed.notify_all()
                    room = _DEPTH if not live(item) else 2 if drop else 1
                    changed.wait_for(lambda room=room: len(waiting) < room or closed.is_set())  # type: ignore[misc]
                if closed.is_set():
                    break
            ending.append(None)
        except BaseException as error:
            ending.append(error)
        with changed:
            changed.notify_all()

    thread = threading.Thread(target=fill, daemon=True)  # it may be stuck on a silent server when we stop
    thread.start()
    try:
        while not stop.is_set():
            with changed:
                if not changed.wait_for(lambda: waiting or ending, _POLL):
                    continue
                if not waiting:
                    break
                item = waiting.popleft()
                changed.notify_all()
            yield item
        if ending and ending[0] and not stop.is_set():
            raise ending[0]
    finally:
        closed.set()
        with changed:
            changed.notify_all()
        thread.join(1)
