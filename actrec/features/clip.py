"""From a recording to every extractor's inputs, decoding once and estimating the pose once."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from actrec.errors import BadFile
from actrec.features import flow
from actrec.features.base import Extractor, Inputs, Sample, Sampling
from actrec.features.frames import Frame, find_person, isolate
from actrec.features.regions import Person
from actrec.layouts import Layout
from actrec.pose.estimator import Estimator
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video
from actrec.records import Recording, Skeleton
from actrec.storage.specs import Part

MAX_SIDE = 960  # larger frames are scaled down as they are decoded


@dataclass(frozen=True)
class JointSource(Part):
    """Where a run's joints come from: the estimator or, without one, skeleton files."""

    layout: Layout
    spaces: tuple[str, ...] = ("2D joints", "3D joints")
    estimator: Estimator | None = None


def spread_times(duration: float, count: int) -> np.ndarray:
    """The middles of `count` equal parts. Those of 8 parts are among those of 24 or 40, so frames are shared."""
    return (2 * np.arange(count) + 1) / (2 * count) * duration


def _seconds_at(video: Video, frames: np.ndarray) -> np.ndarray:
    """Frames may be fractions, and may lie past the video's end."""
    shown = np.interp(frames, np.arange(len(video) + 1), [*video.times, video.duration])
    return shown + np.maximum(frames - len(video), 0) * video.duration / len(video)


class ClipReader:
    """A recording being read. `skeleton` saves the work of reading or estimating the joints.

    With `others`, it stands for one of several people, and its branches see only that person's part of the picture.
    """

    def __init__(
        self,
        recording: Recording,
        source: JointSource,
        skeleton: Skeleton | None = None,
        others: Sequence[Skeleton] = (),
    ) -> None:
        self.recording, self.source = recording, source
        self.whole_skeleton, self.others = skeleton, others
        self._pictures: dict[int, np.ndarray] = {}
        self._frames: dict[int, Frame] = {}
        self._isolated: dict[int, Frame | None] = {}

    @classmethod
    def of(cls, video: Video, source: JointSource, skeleton: Skeleton | None = None) -> "ClipReader":
        clip = cls(Recording(str(video.path), video=video.path), source, skeleton)
        clip.video = video
        return clip

    @property
    def duration(self) -> float:
        if self.recording.video:
            return self.video.duration
        return self.skeleton.confidence.shape[1] / self.skeleton.fps if self.skeleton else 0.0

    def part(self, start: float, end: float) -> "ClipReader":
        """The stretch between two times, which count from the clip's first frame."""
        offset = self.video.offset if self.recording.video else self.recording.start or 0
        recording = replace(self.recording, start=offset + start, end=offset + end)
        source = replace(self.source, estimator=None) if self.whole_skeleton else self.source
        part = ClipReader(recording, source, self.whole_skeleton, self.others)
        if recording.video:
            part.video = self.video.part(recording.start, recording.end)
        return part

    def prepare(self, extractors: Sequence[Extractor]) -> dict[Extractor, Inputs]:
        """Each extractor's inputs. One that lacks its video or its joints gets none."""
        if self.recording.video:
            wanted = [self._wanted(each.sampling) for each in extractors if each.sampling]
            if self.source.estimator and self.whole_skeleton is None and any(e.uses_joints for e in extractors):
                wanted.append(self._pick(Sampling(self.source.estimator.frames)))
            self._decode(np.concatenate(wanted) if wanted else np.empty(0, int))
        return {extractor: extractor.inputs(self.sample(extractor)) for extractor in extractors}

    def sample(self, extractor: Extractor) -> Sample:
        skeleton = self.skeleton if extractor.uses_joints or self.others else None
        if not self.recording.video or "video" not in extractor.needs:
            return Sample([], skeleton)
        frames = self._sampled(extractor.sampling, skeleton) if extractor.sampling else []
        return Sample(frames, skeleton, None if self.others else self.video)

    def _sampled(self, sampling: Sampling, skeleton: Skeleton | None) -> list[Frame]:
        self._decode(self._wanted(sampling))
        indices = self._pick(sampling)
        for index, after in zip(indices, self._following(indices), strict=True):
            frame = self._frames.setdefault(index, Frame(self._pictures[index], None))
            frame.following = self._pictures.get(after)
            frame.interval = float(self.video.times[after] - self.video.times[index])
            if skeleton:
                frame.person = self._person(skeleton, index)
        if not self.others:
            return [self._frames[index] for index in indices]
        others = [each if self.source.estimator else self._cut(each) for each in self.others]
        for index in set(indices.tolist()) - self._isolated.keys():
            self._isolated[index] = isolate(self._frames[index], [self._person(each, index) for each in others])
        return [own for index in indices if (own := self._isolated[index])]

    def _person(self, skeleton: Skeleton, index: int) -> Person | None:
        assert skeleton.frames is not None
        scale = np.array(self._pictures[index].shape[1::-1]) / (skeleton.image_size or self.video.size)
        return find_person(skeleton, int(np.abs(skeleton.frames - index).argmin()), scale)

    @cached_property
    def video(self) -> Video:
        assert self.recording.video is not None
        return Video(self.recording.video, self.recording.start, self.recording.end)

    @cached_property
    def skeleton(self) -> Skeleton | None:
        """The clip's joints. Where there is a video, `frames` counts from the clip's first frame."""
        if self.source.estimator:
            if self.whole_skeleton is None and self.recording.video:
                self.whole_skeleton = self._estimate(self.source.estimator)
            return self.whole_skeleton
        if self.whole_skeleton is None and self.recording.skeleton:
            self.whole_skeleton = read_skeleton(self.recording.skeleton, self.source.layout)
        return self._cut(self.whole_skeleton) if self.whole_skeleton else None

    def _estimate(self, estimator: Estimator) -> Skeleton:
        indices, repeats = np.unique(self._pick(Sampling(estimator.frames)), return_inverse=True)
        self._decode(indices)
        frames = [self._pictures[index] for index in indices]
        height, width = frames[0].shape[:2]
        skeleton = replace(estimator.estimate(frames), frames=indices, times=self.video.times[indices])
        return replace(skeleton, image_size=(width, height)).take(repeats)

    def _cut(self, skeleton: Skeleton) -> Skeleton:
        """The work does not grow with the file, which a manifest may cut into many clips."""
        count, start, end = skeleton.confidence.shape[1], self.recording.start, self.recording.end
        video = self.video if self.recording.video else None

        def place(row: Any) -> Any:
            """Rows as frames from the clip's first or, with no video, as seconds."""
            if video is None:
                return row / skeleton.fps
            return (row * video.total // count if skeleton.frames is None else skeleton.frames[row]) - video.first

        bounds = (start or 0, end or np.inf) if video is None else (0, len(video))
        first, stop = (bisect_left(range(count), bound, key=place) for bound in bounds)
        rows = np.arange(count) if start is None and end is None else np.arange(first, stop)
        if not len(rows):
            raise BadFile(
                self.recording.skeleton or self.recording.id,
                f"none of its {count} frames lies between the clip's start and end",
                f"Correct the times; with no video, it counts {skeleton.fps:g} frames a second",
            )
        if video is None:
            return skeleton.take(rows)
        exact = rows * video.total / count - video.first if skeleton.frames is None else place(rows)
        return replace(skeleton.take(rows), frames=place(rows), times=_seconds_at(video, exact))

    def _pick(self, sampling: Sampling) -> np.ndarray:
        count = sampling.taken(self.video.duration)
        return self.video.at(spread_times(self.video.duration, count if sampling.fps else min(count, len(self.video))))

    def _following(self, indices: np.ndarray) -> np.ndarray:
        later = self.video.at(self.video.times[indices] + flow.INTERVAL * 1.01)
        return np.minimum(np.maximum(later, indices + 1), len(self.video) - 1)

    def _wanted(self, sampling: Sampling) -> np.ndarray:
        indices = self._pick(sampling)
        return np.concatenate([indices, self._following(indices)]) if sampling.flow else indices

    def _decode(self, indices: np.ndarray) -> None:
        if missing := sorted(set(indices.tolist()) - set(self._pictures)):
            self._pictures.update(zip(missing, self.video.read(missing, MAX_SIDE), strict=True))
