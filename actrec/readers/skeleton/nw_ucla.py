"""NW-UCLA's skeletons, as one JSON file a clip or in the original form of one text file a frame."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from actrec.layouts import KINECT20
from actrec.readers.skeleton.bodies import from_bodies, project
from actrec.readers.skeleton.parsing import MAX_BODIES, MAX_FRAMES, MAX_LINES, count, filled_lines, read_lines, table
from actrec.records import Skeleton

FILE_LIST = "fileList.txt"
RGB_FRAME = re.compile(r"frame_(\d+)_tc_\d+_rgb\.\w+", re.IGNORECASE)
JOINTS = len(KINECT20)


def read_nw_ucla_json(content: Any) -> Skeleton:
    """Read `{"skeletons": [T][20][3]}`."""
    if not isinstance(content, dict) or not isinstance(content.get("skeletons"), list):
        raise ValueError('it has no list named "skeletons"')
    length = count(len(content["skeletons"]), "frames", MAX_FRAMES)
    world = np.array(content["skeletons"], dtype=float) if length else np.zeros((0, JOINTS, 3))
    if world.shape[1:] != (JOINTS, 3):
        raise ValueError(f'"skeletons" has shape {world.shape}, not (frames, {JOINTS}, 3)')
    return from_bodies(KINECT20, length, range(length), world, np.ones(world.shape[:2]), project(world))


def read_nw_ucla_frames(path: Path) -> Skeleton:
    """Read the frame files that a clip's `fileList.txt` names. One that is empty or missing has no body."""
    lines = list(filled_lines(path))
    count(len(lines), "frames", MAX_FRAMES)
    stamps = [(tokens[0], tokens[-1]) for tokens in map(str.split, lines) if len(tokens) > 1]
    if not stamps or not all(number.isdecimal() and time.isdecimal() for number, time in stamps):
        raise ValueError("its lines are not a frame number and a time code")
    stamps.sort(key=lambda stamp: int(stamp[0]))
    frames, rows = [], []
    for frame, (number, time) in enumerate(stamps):
        file = path.with_name(f"frame_{number}_tc_{time}_skeletons.txt")
        joints = [line for line in islice(read_lines(file), 1, None) if "," in line] if file.is_file() else []
        if len(joints) % JOINTS:
            raise ValueError(f"{file.name} has {len(joints)} joints, and a body has {JOINTS}")
        frames += [frame] * count(len(joints) // JOINTS, "bodies in a frame", MAX_BODIES)
        rows += joints
        count(len(rows), "lines of joints", MAX_LINES)
    values = table(rows, range(4), ",").reshape(-1, JOINTS, 4)
    world, state = values[..., :3], values[..., 3]  # 0 not tracked, 1 inferred, 2 tracked
    skeleton = from_bodies(KINECT20, len(stamps), frames, world, state / 2, project(world))

    pictures = sorted(int(found[1]) for file in path.parent.iterdir() if (found := RGB_FRAME.fullmatch(file.name)))
    numbers = [int(number) for number, _ in stamps]
    if not pictures or pictures == numbers:
        return skeleton
    return replace(skeleton, frames=np.searchsorted(pictures, numbers).clip(max=len(pictures) - 1))
