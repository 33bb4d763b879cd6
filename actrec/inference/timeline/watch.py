"""A timeline over a whole source. Decoding, pose and the networks each have a thread."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from actrec.features.clip import MAX_SIDE
from actrec.inference.explain import plain_view
from actrec.inference.people import Recorded, clip_frames, estimates_joints
from actrec.inference.recognizer import Recognizer
from actrec.inference.timeline import Moment, Timeline
from actrec.inference.timeline.prefetch import prefetch
from actrec.readers.video.stream import TIMEOUT, VideoSource


@dataclass
class Watch:
    """Give each of its `moments` to `timeline.take`. Setting `stop` ends them."""

    recognizer: Recognizer
    source: VideoSource
    timeout: float = TIMEOUT
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        path = self.source.path
        estimated = not path or (path.exists() and estimates_joints(self.recognizer, path))
        self._clip = self.recognizer.open(path) if path and not estimated else None
        self.recorded = Recorded(self._clip) if self._clip else None
        self.plain = plain_view(self._clip) if self._clip else None

    def moments(self, timeline: Timeline) -> Generator[Moment, None, None]:
        if not self.source.path:
            self._load_backbones()
        with closing(
            prefetch(self._observed(timeline), self.stop, lambda each: each.frame.live, drop=False)
        ) as moments:
            yield from moments

    def _observed(self, timeline: Timeline) -> Iterator[Moment]:
        if not self.source.path and (self.recognizer.uses_joints or timeline.people):
            # Each thread loads its own networks.
            self.recognizer.estimator.tracker().step(np.zeros((8, 8, 3), np.uint8))
        source = clip_frames(self._clip) if self._clip else self.source.frames(MAX_SIDE, self.timeout)
        with closing(prefetch(source, self.stop, lambda each: each.live, drop=True)) as frames:
            yield from map(timeline.observe, frames)

    def _load_backbones(self) -> None:
        """Before a live source is opened, as its first seconds would be lost."""
        for backbone in self.recognizer.backbones:
            self.recognizer.backend.encode(backbone, backbone.blank[None])
