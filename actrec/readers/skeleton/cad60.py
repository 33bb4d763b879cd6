"""CAD-60's skeleton files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from actrec.layouts import OPENNI15
from actrec.readers.skeleton.bodies import KINECT_SIZE, UNSURE, assemble, placed, project
from actrec.readers.skeleton.parsing import MAX_FRAMES, count, filled_lines, table
from actrec.records import Skeleton

# After the frame number, 11 joints have 10 values of orientation before x, y, z, confidence; 4 have none.
STARTS = [11 + 14 * joint for joint in range(11)] + [155 + 4 * joint for joint in range(4)]
# The tracker took the picture for a mirror image: what it calls left is the person's right.
OTHER_SIDE = {"left": "right", "right": "left"}
SWAPPED = [OPENNI15.index("_".join(OTHER_SIDE.get(word, word) for word in name.split("_"))) for name in OPENNI15]


def read_cad60(path: Path) -> Skeleton:
    """Read rows of 171 numbers, in millimetres, up to `END`."""
    lines = [line for line in filled_lines(path) if line != "END"]
    count(len(lines), "frames", MAX_FRAMES)
    if any(line.rstrip(", \t").count(",") != 170 for line in lines):
        raise ValueError("it has a row that is not 171 numbers")
    rows = table(lines, [0, *(STARTS[joint] + offset for joint in SWAPPED for offset in range(4))], ",")
    numbers, joints = rows[:, 0], rows[:, 1:].reshape(1, -1, len(OPENNI15), 4)
    if not ((numbers >= 1) & (numbers <= MAX_FRAMES)).all():
        raise ValueError(f"its frame numbers are not from 1 to {MAX_FRAMES:,}")
    camera = joints[..., :3] / 1000
    confidence = np.where(placed(camera), np.fmax(joints[..., 3], UNSURE), 0)
    # Turning x round makes the axes right-handed, as those of the other Kinect datasets are.
    skeleton = assemble(OPENNI15, confidence, camera * (-1, 1, 1), project(camera), KINECT_SIZE)
    if (numbers == np.arange(1, len(numbers) + 1)).all():
        return skeleton
    return replace(skeleton, frames=numbers.astype(int) - 1)
