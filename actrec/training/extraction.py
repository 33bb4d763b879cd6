"""Filling the feature cache for a whole dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count

from actrec.console import say
from actrec.errors import BadFile
from actrec.features.backbones import Encode
from actrec.features.base import Extractor
from actrec.features.cache import entry, features_shape, load_skeleton, save_features, save_skeleton
from actrec.features.cache_space import SAMPLE, require_space
from actrec.features.backbones.encoder import TorchEncode
from actrec.features.clip import ClipReader, JointSource
from actrec.training.metadata import parsed_skeleton
from actrec.features.threads import library_threads
from actrec.readers.shared import read_once
from actrec.readers.video import Video
from actrec.records import Recording, Skeleton
from actrec.storage.specs import to_spec
from actrec.storage.files import digest
from actrec.training.catalog import Catalog, each_clip
from actrec.experiment.launch import Ranks
from actrec.storage.code import extractor_code

Pending = dict[Recording, list[Extractor]]


@dataclass
class Features:
    """One extractor's cache entries, by clip id. A clip on which it abstains has none."""

    paths: dict[str, str] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of one frame's features


def extract_all(
    catalog: Catalog, extractors: list[Extractor], source: JointSource, ranks: Ranks
) -> dict[Extractor, Features]:
    """Extract what the cache lacks. Clips that turn out to be unreadable are set aside."""
    entries = _Entries(catalog, extractors, source, TorchEncode(ranks.device).precision)
    found = {each: Features() for each in extractors}

    def missing(recordings: Sequence[Recording]) -> Pending:
        pending: Pending = {}
        for recording in (each for each in recordings if each.id not in catalog.problems):
            for extractor, features in found.items():
                shape = features_shape(cached := entries.features(extractor, recording), features.shape)
                if shape is None:
                    pending.setdefault(recording, []).append(extractor)
                elif shape[0]:
                    features.paths[recording.id], features.shape = str(cached), shape[1:]
        return pending

    pending = missing(catalog.recordings)
    say(f"Features: {len(catalog.recordings) - len(pending)} clips are cached, {len(pending)} to extract.")
    if len(pending) > SAMPLE:
        sample = dict(list(pending.items())[:: -(-len(pending) // SAMPLE)])
        entries.fill(sample, ranks.device, "Sampling")
        sizes = [entries.size(*each) for each in sample.items() if each[0].id not in catalog.problems]
        pending = {each: wanted for each, wanted in pending.items() if each not in sample} | missing(list(sample))
        require_space(len(pending) * float(np.mean(sizes or [0])))
    if pending and ranks.count > 1:
        shares = [dict(list(pending.items())[rank :: ranks.count]) for rank in range(ranks.count)]
        say(f"Features: the ranks take {', '.join(str(len(share)) for share in shares)} clips.")
        ranks.run([partial(entries.fill, share) for share in shares])
        pending = missing(list(pending))  # those that another rank could not read, to learn why
    if pending:
        entries.fill(pending, ranks.device)
        missing(list(pending))
    return found


def cached_skeleton(recording: Recording, catalog: Catalog, source: JointSource) -> Skeleton | None:
    """The recording's whole skeleton, from its file or from an earlier estimate."""
    if source.estimator:
        return load_skeleton(_pose_entry(recording, catalog, source))
    return parsed_skeleton(recording.skeleton, catalog.listing.layout) if recording.skeleton else None


def clip_opener(catalog: Catalog, source: JointSource, encode: Encode, joints: bool) -> Callable[[Recording], ClipReader]:
    """Give a function that opens clips with their cached joints. Those cut from one file share one reading of it."""
    whole_video, whole_skeleton = read_once(Video), read_once(parsed_skeleton, keep=cpu_count())

    def open_clip(recording: Recording) -> ClipReader:
        clip = ClipReader(recording, source, encode)
        if joints and source.estimator:
            clip.whole_skeleton = cached_skeleton(recording, catalog, source)
        elif joints and recording.skeleton:
            clip.whole_skeleton = whole_skeleton(recording.skeleton, catalog.listing.layout)
        if recording.video and (recording.start or recording.end):
            clip.video = whole_video(recording.video).part(recording.start, recording.end)
        return clip

    return open_clip


def _pose_entry(recording: Recording, catalog: Catalog, source: JointSource) -> Path:
    return entry("poses", [_estimating(source), catalog.metadata[recording.id].video], ".npz")


def _estimating(source: JointSource) -> str | None:
    return digest(to_spec(source.estimator), source.estimator.fingerprint()) if source.estimator else None


def _recipe(extractor: Extractor, precision: str) -> str:
    """The precision counts only for an extractor that runs weights."""
    weights = extractor.fingerprint()
    return digest(to_spec(extractor), weights and [weights, precision], *extractor_code(type(extractor)))


class _Entries:
    """Where each clip's features are kept, and how they are made. It can be sent to another rank."""

    def __init__(self, catalog: Catalog, extractors: list[Extractor], source: JointSource, precision: str) -> None:
        self.catalog, self.source = catalog, source
        self.recipes = {each: _recipe(each, precision) for each in extractors}
        self.use_joints = {each for each in extractors if each.uses_joints}
        self.estimating = _estimating(source) if self.use_joints else None

    def features(self, extractor: Extractor, recording: Recording) -> Path:
        metadata = self.catalog.metadata[recording.id]
        # Skeleton files are cut to the clip by the video's times, so the video counts for them too.
        joints = self.estimating or [self.source.layout, metadata.skeleton, metadata.details]
        key = [self.recipes[extractor], metadata.video, joints if extractor in self.use_joints else None]
        return entry("features", key, ".npy")

    def size(self, recording: Recording, extractors: list[Extractor]) -> int:
        paths = [self.features(each, recording) for each in extractors]
        paths += [_pose_entry(recording, self.catalog, self.source)] if self.estimating else []
        return sum(path.stat().st_size for path in paths if path.exists())

    def fill(self, pending: Pending, device: torch.device, title: str = "Extracting") -> None:
        open_clip = clip_opener(self.catalog, self.source, TorchEncode(device), bool(self.use_joints))

        def extract(recording: Recording) -> None:
            clip = open_clip(recording)
            known = clip.whole_skeleton
            for extractor, values in zip(pending[recording], clip.extract(pending[recording]), strict=True):
                save_features(self.features(extractor, recording), values)
            if known is None and clip.whole_skeleton:
                save_skeleton(_pose_entry(recording, self.catalog, self.source), clip.whole_skeleton)

        # A clip a core keeps all cores busy while others decode, which splitting one clip's work would not.
        with library_threads(1):
            done = list(each_clip(title, extract, list(pending)))
        self.catalog.set_aside({recording.id: result for recording, result in done if isinstance(result, BadFile)})
