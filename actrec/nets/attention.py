"""Soft attention over feature cubes, with a deep LSTM (paper A §3.1)."""

from dataclasses import dataclass

import torch
from einops import einsum
from torch import Tensor, nn

from actrec.nets.base import Net
from actrec.nets.probe import CubeProbe
from actrec.nets.standardise import Standardise


@dataclass(kw_only=True, eq=False)
class AttentionLSTM(Net):
    slices: int
    features: int
    hidden: int
    layers: int
    dropout: float
    content: bool  # the attention sees the current features as well as the hidden state
    summary: int | None = None  # the slice that sums up the frame; with it, a linear probe joins in

    def __post_init__(self) -> None:
        super().__post_init__()
        self.standardise = Standardise(self.features)
        self.first_hidden = nn.Linear(self.features, self.layers * self.hidden)
        self.first_cell = nn.Linear(self.features, self.layers * self.hidden)
        self.locate = nn.Linear(self.hidden, self.slices)
        if self.content:
            self.query = nn.Linear(self.hidden, self.features)
        widths = [self.features] + [self.hidden] * (self.layers - 1)
        self.cells = nn.ModuleList(nn.LSTMCell(width, self.hidden) for width in widths)
        self.drop = nn.Dropout(self.dropout)
        self.head = nn.Sequential(
            nn.Linear(self.hidden, self.hidden), nn.Tanh(), self.drop, nn.Linear(self.hidden, self.classes)
        )
        if self.summary is not None:
            self.probe = CubeProbe(self.summary, self.slices, self.features, self.classes)
            self.register_buffer("share", torch.tensor(0.0))  # the probe's, of the logits

    def unroll(self, cubes: Tensor) -> tuple[Tensor, Tensor]:
        """(views, steps, slices, D) to each step's (views, steps, classes) logits and attention over slices.

        Standardising is affine, so it is applied to the few pooled vectors and not to the whole cubes.
        """
        present = cubes.amax(-1) != 0
        mean = self.standardise(cubes.sum((1, 2)) / present.sum((1, 2))[:, None].clamp(min=1))
        hidden = list(self.first_hidden(mean).tanh().chunk(self.layers, -1))  # equation 11
        memory = list(self.first_cell(mean).tanh().chunk(self.layers, -1))  # equation 10
        outputs, attention = [], []
        for cube, there in zip(cubes.unbind(1), present.unbind(1), strict=True):
            energy = self.locate(hidden[-1])
            if self.content:
                query = self.query(hidden[-1]) * self.standardise.scale / self.features**0.5
                energy = energy + einsum(query, cube, "n d, n k d -> n k")
            weights = energy.masked_fill(~there, -1e4).softmax(-1)  # equation 8
            signal = self.standardise(einsum(weights, cube, "n k, n k d -> n d"))  # equation 9
            for layer, cell in enumerate(self.cells):  # equations 3 to 5
                hidden[layer], memory[layer] = cell(self.drop(signal), (hidden[layer], memory[layer]))
                signal = hidden[layer]
            outputs.append(signal)
            attention.append(weights)
        return self.head(torch.stack(outputs, 1)), torch.stack(attention, 1)

    def forward(self, cubes: Tensor, mask: Tensor) -> Tensor:
        logits = self.average(self.unroll(cubes)[0], mask)
        return logits if self.summary is None else logits.lerp(self.probe(cubes).to(logits), self.get_buffer("share"))


def attention_penalty(attention: Tensor) -> Tensor:
    """Σᵢ (1 − Σₜ lₜᵢ)², of equation 12: (views, steps, slices) to (views,)."""
    return (1 - attention.sum(1)).square().sum(-1)
