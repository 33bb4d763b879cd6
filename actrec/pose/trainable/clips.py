"""Any dataset of clips as pictures with joints: those of its skeleton files, or the estimator's."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from actrec.errors import ActrecError, BadFile, require_within
from actrec.features.cache import entry
from actrec.features.cache_space import SAMPLE, require_space, sizes
from actrec.features.clip import MAX_SIDE, ClipReader, JointSource, spread_times
from actrec.features.joints import Joints
from actrec.features.threads import library_threads
from actrec.pose.trainable.pictures import Examples, Pictures
from actrec.pose.trainable.targets import CHANNELS, make_targets
from actrec.readers.video.frame_folder import read_image
from actrec.readers.video.pixels import shrink
from actrec.records import Recording
from actrec.storage.files import atomic
from actrec.training.catalog import Catalog, each_clip
from actrec.training.data import ActionData
from actrec.training.extraction import Strategy, extract_all
from actrec.training.history import content_of
from actrec.training.opener import ClipOpener

_QUALITY = 95  # of the cached JPEG files

Frames = tuple[list[str], np.ndarray]  # one clip's paths and targets


def clip_examples(data: ActionData, frames: int, fold: int, strategy: Strategy) -> Examples:
    """`frames` pictures of each clip. The test clips of the protocol's `fold` are held out."""
    prepared = replace(data, fold=None).scan(strategy)
    catalog, source, offers, folds = prepared.catalog, prepared.source, prepared.offers, prepared.splits.folds
    if "video" not in offers:
        raise ActrecError("Most of the clips have no video, and a pose network learns from pictures. Add the videos.")
    if "2D joints" not in offers:
        raise ActrecError("The skeleton files do not place the joints in the picture. Use --data.joints=estimated.")
    require_within("fold", fold, 0, len(folds) - 1)
    if source.estimator:
        extract_all(catalog, [Joints()], source, strategy)  # which leaves its estimates in the cache
    found: Any = strategy.broadcast(_cut_all(catalog, source, frames) if strategy.is_global_zero else None)
    catalog.set_aside({clip: result for clip, result in found.items() if isinstance(result, BadFile)})
    catalog.require_readable(data.skip_unreadable)
    usable = {clip: result for clip, result in found.items() if not isinstance(result, BadFile) and result[0]}
    train = {*folds[fold].train, *folds[fold].val} & usable.keys()

    def pictures(ids: Iterable[str]) -> Pictures:
        parts = [usable[clip] for clip in sorted(ids) if clip in usable]
        targets = np.concatenate([np.empty((0, len(source.layout), CHANNELS), np.float32), *(t for _, t in parts)])
        return Pictures([path for paths, _ in parts for path in paths], targets, source.layout)

    notes = catalog.notes + [f"Fold {fold} of {len(folds)} ({folds[fold].name}) is held out."] * (len(folds) > 1)
    if left := len(catalog.recordings) - len(usable):
        notes.append(f"{left} clips have no picture with a person's joints, and are left out.")
    learnt = [content_of(each, catalog) for each in catalog.recordings if each.id in train]
    labelled_by = f"{type(source.estimator).__name__} (model-labelled)" if source.estimator else "the skeleton files"
    return Examples(pictures(train), pictures(folds[fold].test), labelled_by, learnt, notes)


def _cut_all(catalog: Catalog, source: JointSource, count: int) -> dict[str, Frames | BadFile]:
    """A sample of the clips comes first, to tell whether the cache has room for the rest."""
    filmed = [each for each in catalog.recordings if each.video and (source.estimator or each.skeleton)]
    opener = ClipOpener(source, catalog.listing.layout)

    def cut(recording: Recording) -> Frames:
        video = catalog.metadata[recording.id].video
        return _frames(opener.open(recording, video), video, count)

    with library_threads(1):
        before = sizes()["pictures"]
        found = dict(each_clip("Sampling", cut, filmed[:: -(-len(filmed) // SAMPLE) or 1]))
        require_space((sizes()["pictures"] - before) * (len(filmed) / max(len(found), 1) - 1))
        found |= dict(each_clip("Cutting frames", cut, [each for each in filmed if each not in found]))
    return {each.id: result for each, result in found.items()}


def _frames(clip: ClipReader, digest: str | None, count: int) -> Frames:
    """The main person's joints in evenly spaced frames that have them, and those frames as files in the cache."""
    skeleton = clip.skeleton
    assert skeleton is not None and skeleton.frames is not None
    shown = (skeleton.frames >= 0) & (skeleton.frames < len(clip.video))
    rows = np.flatnonzero(skeleton.confidence[0].any(-1) & shown)
    if not len(rows) or skeleton.image is None:
        return [], np.empty(0)
    rows = rows[spread_times(len(rows), min(count, len(rows))).astype(int)]
    rows = rows[np.unique(skeleton.frames[rows], return_index=True)[1]]
    paths = {index: entry("pictures", [digest, index], ".jpg") for index in skeleton.frames[rows].tolist()}
    if missing := [index for index, path in paths.items() if not _is_whole(path)]:
        for index, rgb in zip(missing, clip.video.read(missing, MAX_SIDE), strict=True):
            with atomic(paths[index]) as scratch:
                Image.fromarray(rgb).save(scratch, quality=_QUALITY, subsampling=0)
    scale = np.array(shrink(clip.video.size, MAX_SIDE)) / (skeleton.image_size or clip.video.size)
    world = None if skeleton.world is None else skeleton.world[0, rows]
    targets = make_targets(skeleton.layout, skeleton.confidence[0, rows] > 0, skeleton.image[0, rows] * scale, world)
    return list(map(str, paths.values())), targets


def _is_whole(picture: Path) -> bool:
    try:
        read_image(picture)
    except (BadFile, OSError):
        return False
    return True
