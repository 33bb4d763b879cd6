"""Opening a dataset's clips with their cached joints. Loader processes run this, so it imports no torch."""

import os
import uuid
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from actrec.errors import BadFile
from actrec.features.base import Extractor, Inputs
from actrec.features.cache import entry, load_skeleton, save_skeleton
from actrec.features.clip import ClipReader, JointSource
from actrec.layouts import Layout
from actrec.readers.shared import read_once
from actrec.readers.video import Video
from actrec.records import Recording, Skeleton
from actrec.storage.code import own_code
from actrec.storage.files import cache_folder, digest
from actrec.storage.specs import to_spec
from actrec.training.metadata import parsed_skeleton


class ClipOpener:
    """Clips that are cut from one file share one reading of it, in each process."""

    def __init__(self, source: JointSource, layout: Layout | None, joints: bool = True) -> None:
        self.source, self.layout, self.joints = source, layout, joints
        self._token, self._cache = uuid.uuid4().hex, str(cache_folder())
        _readers(self._token)  # before any thread asks
        estimator = source.estimator if joints else None
        self.estimating = estimator and digest(to_spec(estimator), estimator.fingerprint(), own_code(type(estimator)))

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        os.environ["ACTREC_CACHE"] = self._cache  # a process may be left over from earlier work

    def pose_entry(self, video: str | None) -> Path:
        return entry("poses", [self.estimating, video], ".npz")

    def open(self, recording: Recording, video: str | None) -> ClipReader:
        """`video` is the digest of the clip's video."""
        clip, (whole_video, whole_skeleton) = ClipReader(recording, self.source), _readers(self._token)
        if self.estimating:
            clip.whole_skeleton = load_skeleton(self.pose_entry(video))
        elif self.joints and recording.skeleton:
            clip.whole_skeleton = whole_skeleton(recording.skeleton, self.layout)
        if recording.video and (recording.start or recording.end):
            clip.video = whole_video(recording.video).part(recording.start, recording.end)
        return clip

    def prepare(
        self, recording: Recording, video: str | None, extractors: Sequence[Extractor]
    ) -> dict[Extractor, Inputs] | BadFile:
        """Each extractor's inputs, or why the clip cannot be read. Joints that it estimates go into the cache."""
        try:
            known = (clip := self.open(recording, video)).whole_skeleton
            inputs = clip.prepare(extractors)
        except BadFile as problem:
            return problem.with_traceback(None)
        if known is None and clip.whole_skeleton:
            save_skeleton(self.pose_entry(video), clip.whole_skeleton)
        return inputs


@lru_cache(1)
def _readers(token: str) -> tuple[Callable[..., Video], Callable[..., Skeleton]]:
    return read_once(Video), read_once(parsed_skeleton, keep=os.cpu_count() or 1)
