"""Who is in a frame, with joints from the kind of source that the run learnt from."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from actrec.errors import ActrecError, require_within
from actrec.features.clip import MAX_SIDE, ClipReader
from actrec.inference.recognizer import Recognizer
from actrec.pose.retarget import retarget
from actrec.pose.tracking import MAX_PEOPLE
from actrec.readers.skeleton import is_skeleton, skeleton_beside
from actrec.readers.video import Video
from actrec.readers.video.stream import TimedFrame, VideoSource
from actrec.records import Skeleton
from actrec.skeletons import split_people

People = dict[int, Skeleton]  # one frame of one person each, by track id, the main one first
FindPeople = Callable[[TimedFrame], People]

_LEAST_SHARE = 0.25  # of a clip, or of a window of a long one, that must show a person for them to be labelled


def estimates_joints(recognizer: Recognizer, path: Path | None) -> bool:
    """Whether the joints of this file, or of a live source, are to come from the estimator."""
    if path and is_skeleton(path):
        return False
    return not recognizer.reads_skeletons or (recognizer.estimate_joints and not (path and skeleton_beside(path)))


def _as_trained(recognizer: Recognizer, estimated: Skeleton) -> Skeleton:
    if not recognizer.reads_skeletons:
        return estimated
    return recognizer.as_trained(retarget(estimated, recognizer.source.layout))


class Estimated:
    """Follows up to `people` people with the estimator."""

    def __init__(self, recognizer: Recognizer, people: int) -> None:
        if not estimates_joints(recognizer, None):
            raise ActrecError(
                "This run learnt from skeleton files, and live frames come with none. "
                "Train with --data.joints=estimated, or pass --estimate-joints at some cost in accuracy."
            )
        self.recognizer, self.tracker = recognizer, replace(recognizer.estimator, people=people).tracker()

    def __call__(self, frame: TimedFrame) -> People:
        assert frame.rgb is not None
        size = frame.rgb.shape[1], frame.rgb.shape[0]
        found = self.tracker.step(frame.rgb)
        return {track: replace(_as_trained(self.recognizer, each), image_size=size) for track, each in found.items()}


class Recorded:
    """Looks people up in a clip's skeleton file."""

    def __init__(self, clip: ClipReader) -> None:
        assert clip.skeleton is not None
        self.skeleton = clip.skeleton
        self.times = np.arange(self.skeleton.confidence.shape[1]) / self.skeleton.fps
        if clip.recording.video:
            self.times = clip.video.offset + clip.video.times.take(np.asarray(self.skeleton.frames), mode="clip")
            self.skeleton = replace(self.skeleton, image_size=self.skeleton.image_size or clip.video.size)
        self._changes = (self.times[1:] + self.times[:-1]) / 2

    def __call__(self, frame: TimedFrame) -> People:
        people = split_people(self.skeleton.take(self._changes.searchsorted([frame.seconds])))
        return {row: each for row, each in enumerate(people) if each.confidence.any()}


def clip_frames(clip: ClipReader) -> Iterator[TimedFrame]:
    """The video's frames, or one with no picture for each row of a skeleton file."""
    if clip.recording.video:
        return VideoSource(clip.recording.id, clip.recording.video).frames(MAX_SIDE)
    recorded = Recorded(clip)
    return (TimedFrame(seconds, recorded.skeleton.fps, None) for seconds in recorded.times.tolist())


def clip_of_each_person(recognizer: Recognizer, path: Path, people: int) -> tuple[ClipReader, list[ClipReader]]:
    """The clip, and then the same once for each person in it, with that person's joints alone."""
    require_within("people", people, 1, MAX_PEOPLE)
    if path.exists() and estimates_joints(recognizer, path):
        estimated = recognizer.estimate(video := Video(path), replace(recognizer.estimator, people=people))
        clip = ClipReader.of(video, recognizer.source, _as_trained(recognizer, estimated))
    else:
        clip = recognizer.open(path)
    assert clip.whole_skeleton is not None
    least = _LEAST_SHARE * (recognizer.clip_seconds / clip.duration if recognizer.is_long(clip.duration) else 1)
    present = [each for each in split_people(clip.whole_skeleton) if each.confidence.any(-1).mean() >= least]
    return clip, [
        ClipReader(clip.recording, clip.source, each, [other for other in present if other is not each])
        for each in present[:people]
    ]
