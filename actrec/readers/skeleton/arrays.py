"""Users' skeletons: a bare array in `.npy`, or named arrays in `.npz`. Neither is ever unpickled."""

import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from actrec.layouts import COCO17, LAYOUTS, PENN13, Layout
from actrec.readers.skeleton.bodies import assemble, placed
from actrec.readers.skeleton.parsing import MAX_BODIES, MAX_BYTES, MAX_FRAMES, MAX_JOINTS, MAX_NUMBERS, count, parsing
from actrec.records import SKELETON_FPS, Skeleton
from actrec.storage.files import NUMPY_HEADERS

MIN_FPS, MAX_FPS = 0.1, 2000
TOP_SCORE = 1.2  # the peaks of heat maps can pass 1
PIXELS = 20  # x or y past this is not in metres
LOST = (-1, -999, -1000, -9999)  # what trackers write for a joint that they lost, besides zeros and NaN


def joint_names(names: Iterable[str]) -> Layout:
    """Spell names as the layouts do: `Left Wrist` is `left_wrist`."""
    layout = tuple("_".join(name.lower().replace("-", " ").split()) for name in names)
    if not layout or not all(layout) or len(set(layout)) < len(layout):
        raise ValueError("the joint names are empty or repeated")
    return layout


def read_npy(path: Path, layout: Layout | None) -> Skeleton:
    """Read (frames, joints, channels), with or without people first.

    The channels are x, y; x, y, score; x, y, z; or x, y, z, score.
    """
    with parsing("NumPy array of numbers"), NUMPY_HEADERS:
        stored = np.lib.format.open_memmap(path, mode="r")  # mapped, so a header cannot claim memory
    values = _people_first(stored, "it", 3)
    joints, channels = values.shape[2:]
    if channels not in (2, 3, 4):
        raise ValueError(f"it has shape {stored.shape}, whose last axis is not 2 or 3 coordinates")
    if layout is None or len(layout) != joints:
        given = "no layout names them" if layout is None else f"the layout has {len(layout)}"
        fitting = [name for name, known in LAYOUTS.items() if len(known) == joints]
        hint = f" (--data.layout {fitting[0]} has {joints})" if fitting else ""
        raise ValueError(f"it has {joints} joints and {given}{hint}")
    if channels == 4:
        return _skeleton(layout, values[..., 3], world=values[..., :3])
    if channels == 3 and not _third_is_score(values, layout):
        return _skeleton(layout, None, world=values)
    scored = channels == 3 and (values[..., 2] > 0).any()
    return _skeleton(layout, values[..., 2] if scored else None, image=values[..., :2])


def read_npz(path: Path) -> Skeleton:
    """Read `joints` (names), `world` and `image` (either or both), and perhaps `confidence` and `fps`."""
    with parsing("archive of plain NumPy arrays"), zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    count(unpacked, "bytes when unpacked", MAX_BYTES)
    with parsing("archive of plain NumPy arrays"), NUMPY_HEADERS, np.load(path, allow_pickle=False) as file:
        arrays = {name: file[name] for name in ("joints", "world", "image", "confidence", "fps") if name in file}
    names = arrays.pop("joints", np.zeros(0))
    fps = arrays.pop("fps", np.array(SKELETON_FPS))
    if fps.dtype.kind not in "fiu" or fps.size != 1 or not MIN_FPS <= fps.item() <= MAX_FPS:
        raise ValueError(f"`fps` is not one number from {MIN_FPS} to {MAX_FPS}")
    if names.dtype.kind not in "US" or names.ndim != 1 or not arrays.keys() & {"world", "image"}:
        raise ValueError("it does not hold `joints` (their names) with `world` or `image`")
    count(len(names), "joints", MAX_JOINTS)
    layout = joint_names(names.astype(str))
    channels = {"world": (3,), "image": (2,), "confidence": ()}
    parts = {name: _people_first(part, f"`{name}`", 2 + len(channels[name])) for name, part in arrays.items()}
    people, frames = next(iter(parts.values())).shape[:2]
    for name, part in parts.items():
        if part.shape != (wanted := (people, frames, len(layout), *channels[name])):
            shape = wanted[-arrays[name].ndim :]
            raise ValueError(f"`{name}` has shape {arrays[name].shape}, and {len(layout)} joints need {shape}")
    skeleton = _skeleton(layout, parts.get("confidence"), parts.get("world"), parts.get("image"))
    return replace(skeleton, fps=float(fps.item()))


def _people_first(array: np.ndarray, name: str, axes: int) -> np.ndarray:
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} holds {array.dtype}, not numbers")
    if array.ndim not in (axes, axes + 1):
        raise ValueError(f"{name} has shape {array.shape}, and needs {axes} axes, or {axes + 1} with people first")
    if array.ndim == axes:
        array = array[None]
    count(len(array), "people on its first axis", MAX_BODIES)
    count(array.shape[1], "frames", MAX_FRAMES)
    count(array.shape[2], "joints", MAX_JOINTS)
    count(array.size, "numbers", MAX_NUMBERS)
    return np.array(array, dtype=np.float32)


def _third_is_score(values: np.ndarray, layout: Layout) -> bool:
    """Tell whether the third channel is a score or a flag: it looks like one, and x and y come from a picture."""
    seen = values[placed(values) & ~_lost(values[..., :2])]
    third = seen[~np.isin(seen[:, 2], LOST), 2]
    from_picture = layout in (COCO17, PENN13) or np.abs(seen[:, :2]).max(initial=0) > PIXELS
    return bool(from_picture and (((third >= 0) & (third <= TOP_SCORE)).all() or _flags(third)))


def _flags(score: np.ndarray) -> bool:
    """Tell whether scores are 0 for missing, 1 for hidden and 2 for seen, as COCO and the Kinect give them."""
    given = score[score > 0]
    return bool((given == 2).any() and np.isin(given, (1, 2)).all())


def _lost(points: np.ndarray) -> np.ndarray:
    return np.isin(points[..., 0], LOST) & (points == points[..., :1]).all(axis=-1)


def _skeleton(
    layout: Layout, score: np.ndarray | None, world: np.ndarray | None = None, image: np.ndarray | None = None
) -> Skeleton:
    seen = np.logical_or.reduce([_seen(points) for points in (world, image) if points is not None])
    fractions = image is not None and seen.any() and np.abs(np.nan_to_num(image[seen])).max() <= 2
    confidence = seen * (1.0 if score is None else score / 2 if _flags(score) else score)
    return assemble(layout, confidence, world, image, (1, 1) if fractions else None)


def _seen(points: np.ndarray) -> np.ndarray:
    """Like `placed`, but a joint on which the others are centred is at zero and is not missing."""
    seen = placed(points) & ~_lost(points)
    root = ~seen.any(axis=(0, 1)) & np.any((points == 0).all(axis=-1), axis=(0, 1))
    if root.sum() == 1 and (points[seen] < 0).any(axis=0).all():
        seen[..., root] = seen.any(axis=-1, keepdims=True)
    return seen
