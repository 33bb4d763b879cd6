"""Joints that a branch estimates for itself, whatever the run's other branches read (paper A §3.2.1)."""

from dataclasses import dataclass, replace

import numpy as np

from actrec.features.base import Extractor, Inputs, Sample
from actrec.features.clip import MAX_SIDE, spread_times
from actrec.features.joints import Joints
from actrec.layouts import Layout
from actrec.pose.estimator import Estimator
from actrec.readers.video import Video
from actrec.storage.code import own_code


@dataclass(frozen=True, kw_only=True)
class EstimatedJoints(Extractor):
    """What `joints` gives for the estimator's skeleton, in the estimator's layout."""

    estimator: Estimator
    joints: Joints

    scope = "clip"

    @property
    def most_frames(self) -> int:
        return self.joints.most_frames

    def fingerprint(self) -> list[str]:
        return [self.estimator.fingerprint(), *own_code(type(self.estimator))]

    def layout(self, run: Layout) -> Layout:
        return self.estimator.layout

    def profile(self, features: np.ndarray, layout: Layout) -> list[np.ndarray]:
        return self.joints.profile(features, self.estimator.layout)

    def prepare(self, sample: Sample) -> Inputs:
        assert sample.video is not None
        return {"features": self.describe(sample.video)}

    def describe(self, video: Video) -> np.ndarray:
        indices = video.at(spread_times(video.duration, min(self.estimator.frames, len(video))))
        skeleton = self.estimator.estimate(list(video.read(indices, MAX_SIDE)))
        return self.joints.describe(replace(skeleton, frames=indices, times=video.times[indices]))
