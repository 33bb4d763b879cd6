"""The skeleton pickles of pyskl and MMAction2. Each clip is unpacked once into the cache, as an .npz file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from actrec.console import progress
from actrec.errors import BadFile, accessing
from actrec.features.cache import entry
from actrec.features.cache_space import require_space
from actrec.layouts import COCO17, KINECT20, KINECT25, OPENPOSE18, Layout
from actrec.readers.pickles import read_pickle
from actrec.readers.skeleton.keypoints import from_detections
from actrec.readers.skeleton.parsing import MAX_FRAMES, count
from actrec.records import Recording
from actrec.storage.files import atomic, file_digest, read_json, write_json
from data_modules.folder.user_clips import UserClips, some
from data_modules.ntu import ACTIONS, CLIP

SUFFIXES = (".pkl", ".pickle")
_BY_SIZE = {len(each): each for each in (COCO17, OPENPOSE18, KINECT20, KINECT25)}
_SPLIT = re.compile(r"(?:(.*)_)?(train|val|test)(\d*)")  # xsub_train, train1
_FORM = "Give a pickle of `annotations`, each with `frame_dir`, `label` and `keypoint`, as pyskl writes it"


def read_pyskl(path: Path, split: str | None, layout: Layout | None, names: dict[int, str] | None) -> UserClips:
    """`names` gives the labels' classes. Without it they are numbers, or NTU's actions where the clips are NTU's."""
    with accessing(path):
        key = ["pyskl", file_digest(path), layout]
    index = entry("skeletons", key, ".json")

    def file_of(clip: str) -> Path:
        return entry("skeletons", [*key, clip], ".npz")

    found = None
    with suppress(OSError, ValueError):  # not there yet, or damaged
        found = read_json(index)
    if not found or not all(file_of(clip).is_file() for clip in found["labels"]):
        write_json(index, found := _unpack(path, split, layout, file_of))
    clips = UserClips(splits=_sides(path, found["splits"], split))
    if unknown := sorted(set(found["labels"].values()) - names.keys()) if names else []:
        raise BadFile(path, f"the label map lacks its labels {some(unknown)}", "Give --data.label_map all of them")
    kept = [clip for clip in found["labels"] if clip in clips.splits or not found["splits"]]
    subjects = {clip: clip[8:12] for clip in kept if re.fullmatch(CLIP, clip)}
    shared = len(set(subjects.values())) < len({(subject, clips.splits.get(c)) for c, subject in subjects.items()})
    for clip in kept:
        label, group = found["labels"][clip], subjects.get(clip)
        is_ntu = group and int(clip[-3:]) == label + 1 and label < len(ACTIONS)
        name = names[label] if names else ACTIONS[label] if is_ntu else f"{label:03}"
        group = group and f"{group} {clips.splits[clip]}" if shared else group  # as across views, by definition
        clips.recordings.append(Recording(clip, (name,), skeleton=file_of(clip), group=group))
    clips.splits = {clip: clips.splits[clip] for clip in kept if clip in clips.splits}
    return clips


def _sides(path: Path, splits: dict[str, list[str]], chosen: str | None) -> dict[str, str]:
    """Each clip's side in the split of this name: `xsub` for xsub_train and xsub_val, or `1` for train1 and test1."""
    parts = [(f"{m[1] or ''}{m[3]}", m[2], clips) for key, clips in splits.items() if (m := _SPLIT.fullmatch(key))]
    known = sorted({name for name, _, _ in parts})
    if (chosen is None and len(known) > 1) or (chosen is not None and chosen not in known) or (splits and not known):
        remedy = f"Give --data.split_name one of {', '.join(known)}" if any(known) else "Leave out --data.split_name"
        raise BadFile(
            path, f"its splits are {some(splits, 8) or 'none'}", remedy if known else "Name them train and test"
        )
    sides: dict[str, str] = {}
    for _, side, clips in (part for part in parts if chosen in (None, part[0])):
        if twice := sides.keys() & clips:
            raise BadFile(path, f"{min(twice)} is in {sides[min(twice)]} and in {side}", "Keep each clip on one side")
        sides |= dict.fromkeys(clips, side)
    return sides


def _unpack(path: Path, split: str | None, layout: Layout | None, file_of: Callable[[str], Path]) -> dict[str, Any]:
    content, labels, name = read_pickle(path), dict[str, int](), "the file"
    try:
        annotations, splits = (
            (content, {}) if isinstance(content, list) else (content["annotations"], content.get("split"))
        )
        splits = {str(key): list(map(str, clips)) for key, clips in (splits or {}).items()}
        _sides(path, splits, split)  # a wrong name is refused before the work
        require_space(path.stat().st_size)
        others = lru_cache(1)(read_pickle)
        with progress() as bar:
            for each in bar.track(sorted(annotations, key=lambda a: a.get("raw_file", "")), description="Unpacking"):
                if (name := str(each.get("frame_dir") or each["filename"])) in labels:
                    raise ValueError("it is listed twice")
                labels[name] = int(np.asarray(each["label"]).item())
                if "raw_file" in each:  # Kinetics keeps its keypoints in further files
                    each = each | others(next(_places(path, Path(each["raw_file"]))))[name]
                with atomic(file_of(name)) as scratch:
                    np.savez(scratch, **_arrays(each, layout))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise BadFile(path, f"{name} cannot be read: {cause}", _FORM) from error
    if not labels:
        raise BadFile(path, "it has no annotations", _FORM)
    return {"labels": labels, "splits": splits}


def _places(path: Path, raw: Path) -> Iterator[Path]:
    """Below the pickle's folder, under any end of the name that it gives."""
    ends = (path.parent.joinpath(*raw.parts[first:]) for first in range(raw.is_absolute(), len(raw.parts)))
    yield from (each for each in ends if ".." not in each.relative_to(path.parent).parts and each.is_file())
    raise BadFile(path, f"its keypoints are in {raw}, which is not there", "Unpack the `kpfiles` beside the pickle")


def _arrays(annotation: dict[str, Any], layout: Layout | None) -> dict[str, Any]:
    points = np.asarray(annotation["keypoint"])
    if (joints := layout or _BY_SIZE.get(points.shape[-2])) is None or len(joints) != points.shape[-2]:
        raise ValueError(f"it has {points.shape[-2]} joints; name them with --data.layout")
    if "frame_inds" in annotation:  # (poses, joints, 3), in no order of people
        frames = np.asarray(annotation["frame_inds"], int)
        length = count(max(int(annotation["total_frames"]), frames.max(initial=0) + 1), "frames", MAX_FRAMES)
        skeleton = from_detections(joints, length, frames, points.astype(float))
        return {"joints": joints, "image": skeleton.image, "confidence": skeleton.confidence}
    arrays = {"image" if points.shape[-1] == 2 else "world": points}
    if annotation.get("keypoint_score") is not None:
        arrays["confidence"] = np.asarray(annotation["keypoint_score"])
    if not len(points):  # nobody was found
        return {"joints": joints} | {name: np.zeros((1, *each.shape[1:])) for name, each in arrays.items()}
    seen = np.flatnonzero(points.any((1, 2, 3)))[:2]
    return {"joints": joints} | {name: each[seen if len(seen) else [0]] for name, each in arrays.items()}
