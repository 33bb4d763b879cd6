"""MSRDailyActivity3D's `_skeleton.txt` files."""

from pathlib import Path

import numpy as np

from actrec.layouts import KINECT20
from actrec.readers.skeleton.bodies import COLOUR_FOCAL, DEPTH_FOCAL, KINECT_SIZE, from_bodies
from actrec.readers.skeleton.parsing import MAX_BODIES, MAX_FRAMES, count, filled_lines, table
from actrec.records import Skeleton

JOINTS = len(KINECT20)
ROWS = 2 * JOINTS  # a joint in metres, then in fractions of the depth map


def read_msr_daily(path: Path) -> Skeleton:
    """Read `T 20`; then for each frame a row count, and that many rows."""
    rest = filled_lines(path)
    header = (first := next(rest, "")).split()
    if header[1:] != [str(JOINTS)]:
        raise ValueError(f"its first line is not the number of frames and `{JOINTS}`")
    length = count(header[0], "frames", MAX_FRAMES)
    lines = [first, *rest]
    frames, rows = [], []
    at = 1
    for frame in range(length):
        size = count(lines[at], "rows in a frame", MAX_BODIES * ROWS)
        if size % ROWS:
            raise ValueError(f"frame {frame + 1} has {size} rows, and a body has {ROWS}")
        frames += [frame] * (size // ROWS)
        rows += lines[at + 1 : at + 1 + size]
        at += 1 + size
    if at != len(lines):
        raise ValueError(f"its {length} frames take {at} lines, and it has {len(lines)}")
    joints = table(rows, (0, 1, 2)).reshape(-1, JOINTS, 2, 3)
    world = joints[:, :, 0]
    image = (0.5 + (joints[:, :, 1, :2] - 0.5) * COLOUR_FOCAL / DEPTH_FOCAL) * KINECT_SIZE
    return from_bodies(KINECT20, length, frames, world, np.ones(world.shape[:2]), image)
