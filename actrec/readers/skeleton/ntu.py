"""NTU RGB+D's `.skeleton` files."""

from pathlib import Path

import numpy as np

from actrec.layouts import KINECT25
from actrec.readers.skeleton.bodies import from_bodies, project
from actrec.readers.skeleton.parsing import MAX_BODIES, MAX_FRAMES, count, filled_lines, table
from actrec.records import Skeleton

SIZE = (1920, 1080)
FOCAL = 1060.0  # pixels, roughly, of the Kinect v2's colour camera
JOINTS = len(KINECT25)


def read_ntu(path: Path) -> Skeleton:
    """Read the frame count; for each frame a body count; and for each body its id, `25` and its joints."""
    rest = filled_lines(path)
    length = count(first := next(rest, ""), "frames", MAX_FRAMES)
    lines = [first, *rest]
    frames, ids, rows = [], [], []
    at = 1
    for frame in range(length):
        bodies = count(lines[at], "bodies in a frame", MAX_BODIES)
        at += 1
        for _ in range(bodies):
            if lines[at + 1] != str(JOINTS):
                raise ValueError(f"frame {frame + 1} has a body without the line `{JOINTS}`")
            frames.append(frame)
            ids.append(lines[at].split(None, 1)[0][-20:])  # as text: ids have 64 bits
            rows += lines[at + 2 : at + 2 + JOINTS]
            at += 2 + JOINTS
    if at != len(lines):
        raise ValueError(f"its {length} frames take {at} lines, and it has {len(lines)}")
    joints = table(rows, (0, 1, 2, 5, 6, 11)).reshape(-1, JOINTS, 6)
    world, image, state = joints[..., :3], joints[..., 3:5], joints[..., 5]
    image = np.where(np.isfinite(image), image, project(world, FOCAL, SIZE))
    return from_bodies(KINECT25, length, frames, world, state / 2, image, SIZE, ids)
