"""The pose branch."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from actrec.branches.base import Task
from actrec.branches.skeleton_lstm import LSTMBranch
from actrec.features.base import Extractor
from actrec.branches.pose.features import EstimatedJoints
from actrec.layers.classifier import Classifier
from actrec.branches.pose.network import PoseLSTM
from actrec.pose.blazepose import BlazePose


@dataclass(kw_only=True, eq=False)
class Pose(LSTMBranch):
    """Poses aligned to a reference, expanded, and read by a stacked LSTM up to the last step.

    Args:
        estimate: Run BlazePose on the video, on `joints.max_frames` frames at most, and ignore the run's own
            joints. One experiment can then compare a sensor's joints with estimated ones.
        align: Turn each clip so that its first pose lies on the mean first pose of the training clips.
        expansion: The width of the tanh layer before the LSTM; 0 leaves it out.
        hidden: The width of the LSTM.
        layers: The depth of the LSTM.
        dropout: The share of the LSTM's inputs and outputs that training drops.
        tanh_logits: Bound the logits by a tanh, as the paper does.
    """

    estimate: bool = False
    align: bool = True
    expansion: int = 128
    hidden: int = 96
    layers: int = 2
    dropout: float = 0.3
    tanh_logits: bool = False
    lr: float = 4e-3

    def extractor(self) -> Extractor:
        if not self.estimate:
            return self.joints
        estimator = BlazePose(frames=self.joints.max_frames, people=self.joints.people)
        return EstimatedJoints(estimator=estimator, joints=self.joints)

    def make_classifier(self, task: Task) -> Classifier:
        return super().make_classifier(replace(task, layout=BlazePose().layout) if self.estimate else task)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        longest = int(mask.sum(1).max())  # the steps after it are padding, which nothing reads
        return super().loss(inputs[:, :longest], mask[:, :longest], targets)

    def make_net(self, shared: dict[str, Any]) -> PoseLSTM:
        return PoseLSTM(
            **shared,
            align=self.align,
            cues=self.cues,
            expansion=self.expansion,
            hidden=self.hidden,
            layers=self.layers,
            dropout=self.dropout,
            tanh_logits=self.tanh_logits,
        )
