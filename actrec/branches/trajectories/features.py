"""A clip's improved dense trajectories (paper B §4.4)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from actrec.branches.trajectories.histograms import PATCH
from actrec.branches.trajectories.reservoir import sample_rows
from actrec.branches.trajectories.tracks import STAGES, STEPS, WIDTH, Tracks, follow
from actrec.features.base import Extractor, Inputs, Sample
from actrec.readers.video import Video

BUNDLE = 32  # tracks in a row of the output; an export's tables grow with the square of the rows
_STAGE_SECONDS = 0.2  # five frames at 25 a second
_RUN = 4  # track lengths in each stretch that is read of a long clip, at least


@dataclass(frozen=True, kw_only=True)
class DenseTrajectories(Extractor):
    """(bundles, 32, 426): a sample of the clip's tracks, then rows of zeros. Where nothing moves, it abstains."""

    side: int
    scales: int
    spacing: int
    fps: float
    max_frames: int
    tracks: int

    scope = "clip"

    @property
    def most_frames(self) -> int:
        return math.ceil(self.tracks / BUNDLE)

    def prepare(self, sample: Sample) -> Inputs:
        assert sample.video is not None
        return {"features": self.describe(sample.video)}

    def describe(self, video: Video) -> np.ndarray:
        if len(video) <= STAGES:
            return np.empty(0, np.float16)
        rows = sample_rows((tracks.descriptors for tracks in self.follow(video)), self.tracks, seed=0)
        return np.pad(rows, [(0, -len(rows) % BUNDLE), (0, 0)]).reshape(-1, BUNDLE, WIDTH)

    def follow(self, video: Video) -> Iterator[Tracks]:
        """Every frame is read, or every second and so on: an uneven choice would make smooth motion jerk."""
        interval = video.duration / len(video)
        stride = int(np.clip(np.floor(1 / (interval * self.fps) + 0.5), 1, (len(video) - 1) // STAGES))
        indices = np.arange(0, len(video), stride)
        count = min(len(indices), self.max_frames)
        stage = min(math.ceil(_STAGE_SECONDS / (interval * stride) - 0.25), STEPS // STAGES, (count - 1) // STAGES)
        steps = STAGES * max(stage, 1)
        runs = 1 if count == len(indices) else max(count // (_RUN * steps), 1)
        middles = [part[(len(part) - count // runs) // 2 :][: count // runs] for part in np.array_split(indices, runs)]
        size = [max(round(side * self.side / max(video.size)), PATCH) for side in video.size]
        for run in np.split(video.read(np.concatenate(middles), self.side), runs):
            frames = [cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size) for rgb in run]
            yield from follow(frames, interval * stride, steps, self.scales, self.spacing)
