"""The pose branch."""

from dataclasses import dataclass, replace

from torch import Tensor

from actrec.branches.pose.features import EstimatedJoints
from actrec.branches.pose.network import PoseLSTM
from actrec.branches.skeleton import LSTMBranch
from actrec.features.base import Extractor
from actrec.pose.choice import choose_estimator
from actrec.pose.estimator import Estimator
from actrec.training.dataset import Batch


@dataclass(kw_only=True, eq=False)
class Pose(LSTMBranch):
    """Poses aligned to a reference, expanded, and read by a stacked LSTM up to the last step.

    Args:
        estimate: Run an estimator (true: BlazePose) on `joints.max_frames` frames at most, and ignore the run's
            own joints. One experiment can then compare a sensor's joints with estimated ones.
        align: Turn each clip so that its first pose lies on the mean first pose of the training clips.
        expansion: The width of the tanh layer before the LSTM; 0 leaves it out.
        hidden: The width of the LSTM.
        layers: The depth of the LSTM.
        dropout: The share of the LSTM's inputs and outputs that training drops.
        tanh_logits: Bound the logits by a tanh, as the paper does.
    """

    estimate: bool | Estimator = False
    align: bool = True
    expansion: int = 128
    hidden: int = 96
    layers: int = 2
    dropout: float = 0.3
    tanh_logits: bool = False
    lr: float = 4e-3

    network = PoseLSTM

    def extractor(self) -> Extractor:
        if not self.estimate:
            return self.joints
        estimator = choose_estimator(None if self.estimate is True else self.estimate)
        estimator = replace(estimator, frames=self.joints.max_frames, people=self.joints.people)
        return EstimatedJoints(estimator=estimator, joints=self.joints)

    def training_view(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, mask = super().training_view(batch)
        longest = batch["features"].shape[1] if self.pad else self.steps  # nothing reads the padding after it
        return inputs[:, :longest], mask[:, :longest]
