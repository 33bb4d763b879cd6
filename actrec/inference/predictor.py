"""From a path to a prediction, whatever runs the networks. An export carries this file, so it imports no torch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.features.backbones import Backbone
from actrec.features.base import Extractor
from actrec.features.batch import Backend
from actrec.features.clip import ClipReader, JointSource
from actrec.features.familiarity import Neighbours
from actrec.inference.long_clips import combine, track_people, windows
from actrec.inference.probabilities import Probabilities
from actrec.pose.axes import Axes
from actrec.pose.choice import choose_estimator
from actrec.pose.estimator import Estimator
from actrec.pose.retarget import retarget
from actrec.readers.skeleton import is_skeleton, read_skeleton, skeleton_beside
from actrec.readers.video import FrameArray, Video
from actrec.records import Labels, Recording, Skeleton

SAVE_ALIKE = "Save it as the training files were"


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None if no branch could answer, as with no person in sight of a skeleton model
    labels: list[str]  # for a multi-label run, every class more likely than not; else just `label`
    scores: dict[str, float]  # each class's calibrated probability, the most likely first
    votes: dict[str, str | None]  # each branch's own label; None where it abstains
    unfamiliar: bool | None  # it is unlike the training clips, so the label is a guess; None if that cannot be told
    distance: float | None  # from the training clips; above 1 is unfamiliar


def restored(source: JointSource, folder: Path) -> JointSource:
    """The source with its estimator's weights, from a run's or an export's folder."""
    return replace(source, estimator=source.estimator and source.estimator.restore(folder))


class Predictor:
    """A subclass sets these attributes."""

    labels: Labels
    extractors: dict[str, Extractor]
    source: JointSource
    estimate_joints: bool
    backend: Backend
    ensemble: Callable[[Mapping[str, np.ndarray]], Probabilities]
    clip_seconds: float  # of the median training clip
    long_seconds: float | None  # a longer clip is scored by windows
    neighbours: list[dict[str, Neighbours]]  # of each fold in use
    axes: Axes

    @cached_property
    def uses_joints(self) -> bool:
        return bool(self.source.layout) and any(each.uses_joints for each in self.extractors.values())

    @property
    def backbones(self) -> list[Backbone]:
        """Those that the extractors run."""
        running = (each for each in self.extractors.values() if each.runs_backbones)
        return list(dict.fromkeys(backbone for each in running for backbone in each.backbones.values()))

    @property
    def reads_skeletons(self) -> bool:
        return self.uses_joints and not self.source.estimator

    @property
    def estimator(self) -> Estimator:
        """The run's own. A run that learnt from skeleton files has none, and borrows the default."""
        return choose_estimator(self.source.estimator)

    def predict(self, clip: Path | str | np.ndarray, fps: float | None = None) -> Prediction:
        """Classify a video, a folder of frames, a skeleton file, or (T, H, W, 3) uint8 RGB frames at `fps`."""
        if isinstance(clip, str | PathLike):
            return self.name(str(clip), self.classify(self.open(Path(clip).expanduser())))
        return self.name("", self.classify(self._open_video(Video(FrameArray(clip, fps)), None)))

    def is_long(self, seconds: float) -> bool:
        return self.long_seconds is not None and seconds > self.long_seconds

    def classify(self, clip: ClipReader) -> Probabilities:
        if not self.is_long(clip.duration):
            return self.score(self.features(clip))
        parts = (clip.part(start, end) for start, end in windows(clip, self.clip_seconds))
        return combine([self.score(self.features(part)) for part in parts], self.labels)

    def score(self, features: Mapping[str, np.ndarray]) -> Probabilities:
        """The distance is the folds' mean. Each measures it by the best of its branches that has features."""
        profile = cache(lambda name: self.extractors[name].profile(features[name], self.source.layout))
        usable = ([name for name in fold if len(features.get(name, ()))] for fold in self.neighbours)
        distances = [fold[n[0]].distance(profile(n[0])) for fold, n in zip(self.neighbours, usable, strict=True) if n]
        return replace(self.ensemble(features), distance=float(np.mean(distances)) if distances else None)

    def features(self, clip: ClipReader, branches: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """Those of some branches, or of all."""
        extractors = self.extractors if branches is None else {name: self.extractors[name] for name in branches}
        [found] = self.backend.extract([clip.prepare(list(dict.fromkeys(extractors.values())))])
        return {name: found[each] for name, each in extractors.items()}

    def name(self, path: str, probabilities: Probabilities) -> Prediction:
        names, fused = self.labels.names, probabilities.fused
        scores = {} if fused is None else {names[i]: float(fused[i]) for i in np.argsort(-fused, kind="stable")}
        labels = [name for name in scores if scores[name] > 0.5] if self.labels.multilabel else list(scores)[:1]
        votes = dict.fromkeys(self.extractors) | {n: names[p.argmax()] for n, p in probabilities.branches.items()}
        return Prediction(
            path, next(iter(scores), None), labels, scores, votes, probabilities.unfamiliar, probabilities.distance
        )

    def open(self, path: Path) -> ClipReader:
        """The clip, with joints from the kind of source that the run learnt from."""
        if not path.exists():
            raise BadFile(path, "there is no such file or folder", "Check the path")
        if is_skeleton(path):
            if not self.reads_skeletons:
                raise BadFile(path, "it is a skeleton file, and this run learnt from videos", "Give a video")
            return ClipReader(Recording(str(path), skeleton=path), self.source, self._read(path))
        return self._open_video(Video(path), skeleton_beside(path) if self.reads_skeletons else None)

    def _open_video(self, video: Video, skeleton: Path | None) -> ClipReader:
        if skeleton or not self.reads_skeletons:
            return ClipReader.of(video, self.source, self._read(skeleton) if skeleton else None)
        if not self.estimate_joints:
            raise BadFile(
                video.path,
                "this run learnt from skeleton files, and none of the same name lies beside the video",
                "Add one, train with --data.joints=estimated, or pass --estimate-joints at some cost in accuracy",
            )
        estimated = retarget(self.estimate(video, self.estimator), self.source.layout)
        return ClipReader.of(video, self.source, self.as_trained(estimated))

    def estimate(self, video: Video, estimator: Estimator) -> Skeleton:
        """A whole video's joints, in as many frames as its windows need."""
        if self.is_long(video.duration):
            return track_people(video, estimator, self.clip_seconds)
        skeleton = ClipReader.of(video, JointSource(estimator.layout, estimator=estimator)).skeleton
        assert skeleton is not None
        return skeleton

    def as_trained(self, skeleton: Skeleton) -> Skeleton:
        """Drop the coordinates that the training files did not have."""
        return replace(
            skeleton,
            image=skeleton.image if "2D joints" in self.source.spaces else None,
            world=skeleton.world if "3D joints" in self.source.spaces else None,
        )

    def _read(self, path: Path) -> Skeleton:
        skeleton = read_skeleton(path, self.source.layout)
        for space, values in {"2D joints": skeleton.image, "3D joints": skeleton.world}.items():
            if space in self.source.spaces and values is None:
                raise BadFile(path, f"it lacks the {space} that the run learnt from", SAVE_ALIKE)
        self.axes.check(skeleton, path)
        return self.as_trained(skeleton)
