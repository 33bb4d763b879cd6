"""What a command costs, over all the processes that it starts."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

ACTREC = [sys.executable, "-m", "actrec"]
_POLL = 0.05  # seconds; the tree of processes is looked at on every tenth poll


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the processes' resident memory, added up
    output: str


def cost(command: Sequence[object], env: Mapping[str, str] | None = None) -> Cost:
    """Workers and W&B's service can outlive their parent, so each process is watched, not waited for."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        root = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors, env=env)
        family, used, peak, polls = [root], {}, 0, 0
        while root.poll() is None:
            memory, polls = 0, polls + 1
            with suppress(psutil.Error):
                family = family if polls % 10 else [root, *root.children(recursive=True)]
            for process in family:
                with suppress(psutil.Error):
                    used[process.pid] = sum(process.cpu_times()[:2])
                    memory += process.memory_info().rss
            peak = max(peak, memory)
            time.sleep(_POLL)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if root.returncode:
            sys.exit(f"{subprocess.list2cmdline(root.args)} failed:\n{errors.read()}")
        return Cost(seconds, sum(used.values()), peak / 2**20, output.read())
