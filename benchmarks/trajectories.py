"""Print how many frames a second the dense trajectories handle on one core, as JSON.

python -m benchmarks.trajectories VIDEO...

Time is CPU time, decoding included. The paper's settings scale the videos to 320 pixels and track every frame.
"""

import json
import sys
import time

import numpy as np

from actrec import Trajectories
from actrec.features.threads import library_threads
from actrec.readers.video import Video

PAPER = Trajectories(side=320, scales=8, spacing=5, fps=1000, max_frames=10_000, tracks=8192)


def measure(branch: Trajectories, paths: list[str]) -> dict[str, float]:
    rows = []
    for path in paths:
        started = time.process_time()
        features = branch.extractor().describe(video := Video(path))
        rows.append((len(video), time.process_time() - started, features.nbytes))
    frames, seconds, sizes = np.array(rows).T
    return {
        "frames_a_second": round(frames.sum() / seconds.sum(), 1),
        "slowest_clip": round((frames / seconds).min(), 1),
        "seconds_a_clip": round(seconds.mean(), 2),
        "megabytes_a_clip": round(sizes.mean() / 1e6, 2),
    }


def main() -> None:
    if not (paths := sys.argv[1:]):
        sys.exit(__doc__)
    with library_threads(1):
        print(json.dumps({"paper": measure(PAPER, paths), "default": measure(Trajectories(), paths)}))


if __name__ == "__main__":
    main()
