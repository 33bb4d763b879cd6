"""From a path to a prediction, whatever runs the networks. An export carries this file, so it imports no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.features.backbone import Encode
from actrec.features.base import Extractor
from actrec.features.extract import Clip, JointSource
from actrec.pose.blazepose import BlazePose
from actrec.pose.estimator import Estimator
from actrec.pose.retarget import retarget
from actrec.readers.skeleton import SKELETON_SUFFIXES, read_skeleton, skeleton_beside
from actrec.records import Labels, Recording, Skeleton


@dataclass(frozen=True)
class Probabilities:
    fused: np.ndarray | None  # (classes,); None if no branch answered
    branches: dict[str, np.ndarray]  # of the branches that answered

    @staticmethod
    def from_rows(rows: np.ndarray, branches: tuple[str, ...]) -> "Probabilities":
        """Read (1 + branches, classes): the fusion's row and then each branch's, NaN for no answer."""
        fused, *each = (None if np.isnan(row).any() else row for row in rows)
        return Probabilities(fused, {name: row for name, row in zip(branches, each, strict=True) if row is not None})


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None if no branch could answer, as with no person in sight of a skeleton model
    labels: list[str]  # for a multi-label run, every class more likely than not; else just `label`
    scores: dict[str, float]  # each class's calibrated probability, the most likely first
    votes: dict[str, str | None]  # each branch's own label; None where it abstains


def restored(source: JointSource, folder: Path) -> JointSource:
    """The source with its estimator's weights, from a run's or an export's folder."""
    return replace(source, estimator=source.estimator and source.estimator.restore(folder))


class Predictor:
    """A subclass sets these attributes."""

    labels: Labels
    extractors: dict[str, Extractor]
    source: JointSource
    estimate_joints: bool
    encode: Encode
    ensemble: Callable[[Mapping[str, np.ndarray]], Probabilities]

    @cached_property
    def uses_joints(self) -> bool:
        return bool(self.source.layout) and any(each.uses_joints for each in self.extractors.values())

    @property
    def estimator(self) -> Estimator:
        """The run's own. A run that learnt from skeleton files has none, and borrows BlazePose."""
        return self.source.estimator or BlazePose()

    def predict(self, path: Path | str) -> Prediction:
        """Classify a video, a folder of frames or a skeleton file."""
        return self.name(str(path), self.ensemble(self.features(self.open(Path(path).expanduser()))))

    def features(self, clip: Clip) -> dict[str, np.ndarray]:
        return dict(zip(self.extractors, clip.extract(list(self.extractors.values())), strict=True))

    def name(self, path: str, probabilities: Probabilities) -> Prediction:
        names, fused = self.labels.names, probabilities.fused
        scores = {} if fused is None else {names[i]: float(fused[i]) for i in np.argsort(-fused, kind="stable")}
        labels = [name for name in scores if scores[name] > 0.5] if self.labels.multilabel else list(scores)[:1]
        votes = dict.fromkeys(self.extractors) | {n: names[p.argmax()] for n, p in probabilities.branches.items()}
        return Prediction(path, next(iter(scores), None), labels, scores, votes)

    def open(self, path: Path) -> Clip:
        """The clip, with joints from the kind of source that the run learnt from."""
        if not path.exists():
            raise BadFile(path, "there is no such file or folder", "Check the path")
        from_files = self.uses_joints and not self.source.estimator
        if path.is_file() and path.suffix.lower() in SKELETON_SUFFIXES:
            if not from_files:
                raise BadFile(path, "it is a skeleton file, and this run learnt from videos", "Give a video")
            return Clip(Recording(str(path), skeleton=path), self.source, self.encode, self._read(path))
        recording = Recording(str(path), video=path)
        if not from_files:
            return Clip(recording, self.source, self.encode)
        if beside := skeleton_beside(path):
            return Clip(recording, self.source, self.encode, self._read(beside))
        if not self.estimate_joints:
            raise BadFile(
                path,
                "this run learnt from skeleton files, and none of the same name lies beside the video",
                "Add one, train with --data.joints=estimated, or pass --estimate-joints at some cost in accuracy",
            )
        estimated = Clip(recording, JointSource(self.estimator.layout, estimator=self.estimator), self.encode).skeleton
        assert estimated is not None
        return Clip(recording, self.source, self.encode, self.as_trained(retarget(estimated, self.source.layout)))

    def as_trained(self, skeleton: Skeleton) -> Skeleton:
        """Drop the coordinates that the training files did not have."""
        return replace(
            skeleton,
            image=skeleton.image if "2D joints" in self.source.spaces else None,
            world=skeleton.world if "3D joints" in self.source.spaces else None,
        )

    def _read(self, path: Path) -> Skeleton:
        skeleton = read_skeleton(path, self.source.layout)
        if skeleton.layout != self.source.layout:
            cause = (
                f"its {len(skeleton.layout)} joints differ from the {len(self.source.layout)} that the run learnt from"
            )
            raise BadFile(path, cause, "Give a skeleton in the form of the training files")
        for space, values in {"2D joints": skeleton.image, "3D joints": skeleton.world}.items():
            if space in self.source.spaces and values is None:
                raise BadFile(
                    path, f"it lacks the {space} that the run learnt from", "Save it as the training files were"
                )
        return self.as_trained(skeleton)
