"""After `kill -9` a helper process would work on: holding a GPU, or writing into the next attempt's folder."""

import os
import threading
import time
from functools import cache


@cache
def end_with(parent: int) -> None:
    """Exit when this process's parent does. Nothing happens in the parent itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.getpid() != parent:
        threading.Thread(target=watch, daemon=True).start()
