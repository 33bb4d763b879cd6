"""Filling the feature cache for a whole dataset."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from actrec.console import say
from actrec.errors import BadFile
from actrec.features.base import Extractor
from actrec.features.cache import entry, features_shape, load_skeleton, save_features, save_skeleton
from actrec.features.encoder import TorchEncode
from actrec.features.extract import Clip, JointSource
from actrec.features.survey import parsed_skeleton
from actrec.features.threads import library_threads
from actrec.records import Recording
from actrec.specs import to_spec
from actrec.storage import digest
from actrec.training.corpus import Corpus, each_clip


@dataclass
class Features:
    """One extractor's cache entries, by clip id. A clip on which it abstains has none."""

    paths: dict[str, str] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of one frame's features


def extract_all(
    corpus: Corpus, extractors: list[Extractor], source: JointSource, device: torch.device
) -> dict[Extractor, Features]:
    """Extract what the cache lacks. Clips that turn out to be unreadable are set aside."""
    recipes = {each: digest(to_spec(each), each.fingerprint()) for each in extractors}
    estimator = source.estimator if any(each.uses_joints for each in recipes) else None
    estimating = estimator and digest(to_spec(estimator), estimator.fingerprint())
    found = {each: Features() for each in recipes}

    def path(extractor: Extractor, recording: Recording) -> Path:
        facts = corpus.facts[recording.id]
        # Skeleton files are cut to the clip by the video's times, so the video counts for them too.
        joints = (estimating or [source.layout, facts.skeleton, facts.details]) if extractor.uses_joints else None
        return entry("features", [recipes[extractor], facts.video, joints], ".npy")

    def note_cached(recording: Recording) -> list[Extractor]:
        missing = []
        for extractor, features in found.items():
            shape = features_shape(cached := path(extractor, recording))
            if shape is None:
                missing.append(extractor)
            elif shape[0]:
                features.paths[recording.id], features.shape = str(cached), shape[1:]
        return missing

    def extract(recording: Recording) -> None:
        pose = entry("poses", [estimating, corpus.facts[recording.id].video], ".npz")
        known = load_skeleton(pose) if estimator else None
        if recording.skeleton and not source.estimator:
            known = parsed_skeleton(recording.skeleton, corpus.listing.layout)
        clip = Clip(recording, source, TorchEncode(device), known)
        for extractor, values in zip(pending[recording], clip.extract(pending[recording]), strict=True):
            save_features(path(extractor, recording), values)
        if known is None and clip.whole_skeleton:
            save_skeleton(pose, clip.whole_skeleton)
        note_cached(recording)

    pending = {recording: missing for recording in corpus.recordings if (missing := note_cached(recording))}
    say(f"Features: {len(corpus.recordings) - len(pending)} clips are cached, {len(pending)} to extract.")
    if pending:
        # A clip a core keeps all cores busy while others decode, which splitting one clip's work would not.
        with library_threads(1):
            done = list(each_clip("Extracting", extract, list(pending)))
        corpus.set_aside({recording.id: result for recording, result in done if isinstance(result, BadFile)})
    return found
