"""The deep-temporal branch."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.branches.deep_temporal.network import TemporalLSTM
from actrec.branches.skeleton import LSTMBranch
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.skeleton.lstm import last_step
from actrec.training.dataset import Batch


@dataclass(kw_only=True, eq=False)
class DeepTemporal(LSTMBranch):
    """Skeletons in the body's own axes, and an LSTM with a loss at every step (paper B §3.1).

    Args:
        hidden: The width of the LSTM.
        layers: The depth of the LSTM.
        dropout: The share of the LSTM's outputs and, with `cues`, inputs that training drops.
        every_step: Take the loss at every step, and not at the last one alone.
        svm_c: Classify by an SVM on all the steps' states, as the paper does, with this penalty on errors. The states
            are divided by √(steps × hidden), so that product is a penalty of 1 on the bare states. None: the last
            step decides.
    """

    hidden: int = 64
    layers: int = 3
    dropout: float = 0.3
    every_step: bool = True
    svm_c: float | None = None
    lr: float = 6e-3

    network = TemporalLSTM

    def fit_head(self, batches: Iterable[Batch]) -> None:
        if self.svm_c is None:
            return
        net, states, targets = self.net, FeatureMatrix(), []
        for batch in batches:
            inputs, mask = self.middle_view(batch)
            poses = net.body(inputs)
            for side in (poses, net.body.mirror(poses, net.mirrorable(batch["targets"])))[: 1 + self.mirror]:
                states.append(net.svm_inputs(net.features(side), mask))
                targets.append(batch["targets"])
        net.svm.fit(states, torch.cat(targets), self.svm_c)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """L = −1/N Σᵢ Σₜ yᵢ log pᵢₜ (equation 2) over the steps that are not padding, divided by T."""
        logits = self.net.step_logits(self.training_features(inputs, targets))
        if not self.every_step:
            return self.cross_entropy(last_step(logits, mask), targets).mean()
        return (self.cross_entropy(logits, targets) * mask).mean()
