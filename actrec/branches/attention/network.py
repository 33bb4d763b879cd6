"""Soft attention over feature cubes, with a deep LSTM (paper A §3.1)."""

from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from actrec.layers.base import Net
from actrec.layers.standardise import Standardise

State = list[tuple[Tensor, Tensor]]  # each layer's h and c


class GridPooling(nn.Module):
    """The network of `actrec.Cubes`: (frames, H, W, D) maps and (frames, D) summaries to (frames, slices, D)."""

    def __init__(self, *grids: int) -> None:
        super().__init__()
        self.grids = grids

    def forward(
        self,
        frame_maps: Tensor,
        frame_summaries: Tensor,
        person_maps: Tensor | None = None,
        person_summaries: Tensor | None = None,
    ) -> Tensor:
        slices = []
        regions = (frame_maps, frame_summaries), (person_maps, person_summaries)
        for grid, (maps, summaries) in zip(self.grids, regions, strict=True):
            if maps is not None and summaries is not None:
                cells = nn.functional.adaptive_avg_pool2d(rearrange(maps, "n h w d -> n d h w"), grid)
                slices += [rearrange(cells, "n d h w -> n (h w) d"), summaries[:, None]]
        return torch.cat(slices, 1)


@dataclass(kw_only=True, eq=False)
class CubeNet(Net):
    """Classifies (views, steps, slices, D) cubes at every step, and averages the probabilities."""

    slices: int
    features: int
    cells_read: int | None = None  # read only this many slices, which are the frame's grid

    def __post_init__(self) -> None:
        self.standardise = Standardise(self.features)

    def read(self, cubes: Tensor) -> tuple[Tensor, Tensor]:
        """The slices that the network reads, and which of them are present."""
        cubes = cubes[..., : self.cells_read, :]
        return cubes, cubes.amax(-1) != 0

    def inputs(self, cubes: Tensor) -> Tensor:
        """The (..., D) vectors that `standardise` is fitted to."""
        return self.read(cubes)[0]

    def step_logits(self, cubes: Tensor) -> Tensor:
        """(views, steps, classes)."""
        raise NotImplementedError

    def forward(self, cubes: Tensor, mask: Tensor) -> Tensor:
        return self.average(self.step_logits(cubes), mask)


@dataclass(kw_only=True, eq=False)
class CubeLSTM(CubeNet):
    """A deep LSTM on one vector a frame. Standardising is affine, so it is applied to those and not to the cubes."""

    hidden: int
    layers: int
    dropout: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.first_hidden = nn.Linear(self.features, self.layers * self.hidden)
        self.first_cell = nn.Linear(self.features, self.layers * self.hidden)
        self.make_attention()
        widths = [self.features] + [self.hidden] * (self.layers - 1)
        self.cells = nn.ModuleList(nn.LSTMCell(width, self.hidden) for width in widths)
        self.drop = nn.Dropout(self.dropout)
        self.head = nn.Sequential(
            nn.Linear(self.hidden, self.hidden), nn.Tanh(), self.drop, nn.Linear(self.hidden, self.classes)
        )

    def make_attention(self) -> None:
        """Make any layers that choose where to look."""

    def first_state(self, mean: Tensor) -> State:
        """Equations 10 and 11, from a window's (views, D) mean."""
        mean = self.standardise(mean)
        hidden, memory = (layer(mean).tanh().chunk(self.layers, -1) for layer in (self.first_hidden, self.first_cell))
        return list(zip(hidden, memory, strict=True))

    def step(self, vector: Tensor, state: State) -> Tensor:
        """Equations 3 to 7. Advance the state, and give the last layer's h."""
        signal = self.standardise(vector)
        for layer, cell in enumerate(self.cells):
            state[layer] = cell(self.drop(signal), state[layer])
            signal = state[layer][0]
        return signal


@dataclass(kw_only=True, eq=False)
class AttentionLSTM(CubeLSTM):
    content: bool  # the attention sees the current features as well as the hidden state

    def make_attention(self) -> None:
        self.locate = nn.Linear(self.hidden, self.cells_read or self.slices)
        if self.content:
            self.query = nn.Linear(self.hidden, self.features)

    def unroll(self, cubes: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's (views, steps, classes) logits and (views, steps, slices) attention, 0 on slices not read."""
        cubes, present = self.read(cubes)
        state = self.first_state(cubes.sum((1, 2)) / present.sum((1, 2))[:, None].clamp(min=1))
        outputs, attention = [], []
        for cube, there in zip(cubes.unbind(1), present.unbind(1), strict=True):
            hidden = state[-1][0]
            energy = self.locate(hidden)
            if self.content:
                query = self.query(hidden) * self.standardise.scale / self.features**0.5
                energy = energy + einsum(query, cube, "n d, n k d -> n k")
            weights = energy.masked_fill(~there, -1e4).softmax(-1)  # equation 8
            outputs.append(self.step(einsum(weights, cube, "n k, n k d -> n d"), state))  # equation 9
            attention.append(weights)
        unread = self.slices - cubes.shape[2]
        return self.head(torch.stack(outputs, 1)), nn.functional.pad(torch.stack(attention, 1), (0, unread))

    def step_logits(self, cubes: Tensor) -> Tensor:
        return self.unroll(cubes)[0]


def attention_penalty(attention: Tensor) -> Tensor:
    """Σᵢ (1 − Σₜ lₜᵢ)², of equation 12: (views, steps, slices) to (views,)."""
    return (1 - attention.sum(1)).square().sum(-1)
