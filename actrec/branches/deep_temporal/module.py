"""The deep-temporal branch."""

from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor

from actrec.branches.skeleton_lstm import LSTMBranch
from actrec.layers.skeleton.lstm import last_step
from actrec.branches.deep_temporal.network import TemporalLSTM


@dataclass(kw_only=True, eq=False)
class DeepTemporal(LSTMBranch):
    """Skeletons in the body's own axes, an LSTM with a loss at every step, and an SVM on its states.

    Args:
        hidden: The width of the LSTM.
        layers: The depth of the LSTM.
        dropout: The share of the LSTM's outputs and, with `cues`, inputs that training drops.
        every_step: Take the loss at every step, and not at the last one alone.
        svm_c: The SVM's penalty on errors. The states are divided by √(steps × hidden), so that product is a
            penalty of 1 on the bare states. None leaves the SVM out, and the last step decides.
    """

    hidden: int = 64
    layers: int = 3
    dropout: float = 0.3
    every_step: bool = True
    svm_c: float | None = 1.0
    lr: float = 6e-3

    def make_net(self, shared: dict[str, Any]) -> TemporalLSTM:
        return TemporalLSTM(
            **shared,
            cues=self.cues,
            hidden=self.hidden,
            layers=self.layers,
            dropout=self.dropout,
            svm_c=self.svm_c,
        )

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """L = −1/N Σᵢ Σₜ yᵢ log pᵢₜ (equation 2) over the steps that are not padding, divided by T."""
        logits = cast(TemporalLSTM, self.net).step_logits(self.training_features(inputs, targets))
        if not self.every_step:
            return self.cross_entropy(last_step(logits, mask), targets).mean()
        return (self.cross_entropy(logits, targets) * mask).mean()
