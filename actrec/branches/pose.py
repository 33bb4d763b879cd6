"""The pose branch."""

from dataclasses import dataclass
from typing import Any

from actrec.branches.skeleton import SkeletonBranch
from actrec.nets.pose_lstm import PoseLSTM


@dataclass(kw_only=True, eq=False)
class Pose(SkeletonBranch):
    """Poses aligned to a reference, expanded, and read by a stacked LSTM up to the last step.

    Args:
        align: Turn each clip so that its first pose lies on the mean first pose of the training clips.
        cues: Give the LSTM heights, bones, distances and motion beside the main joints, all
            standardised. Without them it sees the coordinates of all joints, as in the paper.
        expansion: The width of the tanh layer before the LSTM; 0 leaves it out.
        hidden: The width of the LSTM.
        layers: The depth of the LSTM.
        dropout: The share of the LSTM's inputs and outputs that training drops.
        tanh_logits: Bound the logits by a tanh, as the paper does.
    """

    align: bool = True
    cues: bool = True
    expansion: int = 128
    hidden: int = 96
    layers: int = 2
    dropout: float = 0.3
    tanh_logits: bool = False
    lr: float = 4e-3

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
