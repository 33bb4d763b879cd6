"""Other estimators' 2D keypoints: OpenPose's folders of JSON files, and results in COCO's form."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actrec.layouts import BODY25, COCO17, OPENPOSE18, Layout
from actrec.readers.skeleton.bodies import from_bodies
from actrec.readers.skeleton.parsing import MAX_BODIES, MAX_FRAMES, MAX_LINES, count, parsing, read_json
from actrec.records import Skeleton

OPENPOSE_FILE = re.compile(r"(?!\.)(.*?)(\d+)_keypoints\.json", re.IGNORECASE)
_BY_SIZE = {len(each): each for each in (COCO17, OPENPOSE18, BODY25)}
_HEIGHT = 1.7  # metres: people are followed as a sensor's are, as if the usual one were this tall


def is_openpose(path: Path) -> bool:
    return os.path.isdir(path) and any(map(OPENPOSE_FILE.fullmatch, os.listdir(path)))  # noqa: PTH112, PTH208


def is_coco_results(path: Path) -> bool:
    """From its start alone, to tell it from other JSON files."""
    if path.suffix.lower() != ".json" or not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return False
    with path.open("rb") as file:
        start = file.read(8192)
    return b'"keypoints"' in start and b'"image_id"' in start


def read_openpose(folder: Path, layout: Layout | None) -> Skeleton:
    """Read a file a frame, `NAME_000000000000_keypoints.json`, each with `people` and their `pose_keypoints_2d`."""
    files = [found for file in folder.iterdir() if (found := OPENPOSE_FILE.fullmatch(file.name))]
    if len(names := sorted({found[1] for found in files})) != 1:
        raise ValueError(
            f"it holds the keypoints of {len(names)} videos{f', as {names[0]} and {names[1]}' if names else ''}"
        )
    count(len(files), "frames", MAX_FRAMES)
    frames, people = [], []
    for found in files:
        with parsing(f"OpenPose folder, for {found[0]}"):
            seen = [person["pose_keypoints_2d"] for person in read_json(folder / found[0])["people"]]
        frames += [int(found[2])] * len(seen)
        people += seen
        count(len(people), "poses", MAX_LINES // 25)
    numbers = [int(found[2]) for found in files]
    return _from_lists(frames, people, (min(numbers), max(numbers)), layout or BODY25)


def read_coco_results(content: list[Any], layout: Layout | None) -> Skeleton:
    """Read one clip's list of `image_id` and `keypoints`. The last number in an id is the frame's."""
    with parsing("list of `image_id` and `keypoints`"):
        frames = [int(re.findall(r"\d+", re.sub(r"\.[a-zA-Z]\w*$", "", str(each["image_id"])))[-1]) for each in content]
        people = [each["keypoints"] for each in content]
    return _from_lists(frames, people, (min(frames, default=0), max(frames, default=0)), layout or COCO17)


def _from_lists(frames: list[int], people: list[Any], span: tuple[int, int], layout: Layout) -> Skeleton:
    """The number of joints names a usual layout, unless the given one has as many."""
    with parsing("set of keypoints of one size, each with x, y and a score"):
        values = np.array(people, float).reshape(len(people), -1 if people else len(layout), 3)
    joints = values.shape[1]
    if joints != len(layout) and joints not in _BY_SIZE:
        raise ValueError(f"it has {joints} keypoints a person; name them with --data.layout")
    length = count(span[1] - span[0] + 1, "frames", MAX_FRAMES)
    skeleton = from_detections(
        layout if joints == len(layout) else _BY_SIZE[joints], length, np.array(frames, int) - span[0], values
    )
    return replace(skeleton, frames=np.arange(span[0], span[1] + 1)) if span[0] < MAX_FRAMES else skeleton


def from_detections(layout: Layout, length: int, frames: np.ndarray, values: np.ndarray) -> Skeleton:
    """Follow (poses, joints, 3) x, y and scores, which come in any order within their (poses,) frames."""
    scores = np.nan_to_num(values[..., 2]) * np.isfinite(values).all(-1) * values[..., :2].any(-1)
    scores = scores / 2 if np.isin(scores, (0, 1, 2)).all() and (scores == 2).any() else scores  # COCO's flags
    order = np.lexsort((-scores.sum(1), frames))
    order = order[(np.arange(len(order)) - frames[order].searchsorted(frames[order]) < MAX_BODIES)]
    order = order[(scores[order] > 0).any(1)]
    points = np.where(scores[order, :, None] > 0, values[order, :, :2], np.nan)
    size = np.median((np.nanmax(points, 1) - np.nanmin(points, 1)).max(-1)) if len(points) else 0
    world = np.pad(points * _HEIGHT / (size or 1), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    skeleton = from_bodies(layout, length, frames[order].tolist(), world, scores[order], points)
    return replace(skeleton, world=None, image_size=None)
