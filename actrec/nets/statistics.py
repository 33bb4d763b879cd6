"""A linear model on statistics of a whole clip. It needs far fewer clips than a network does."""

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.nets.body import Body, change, mix, norm

_PENALTY = 0.2  # of the ridge, where a clip's features have unit length on average
_CLAMP = 4.0  # standard deviations


def summarise(body: Body, inputs: Tensor) -> list[Tensor]:
    """Give (clips, features) for each kind of cue: its mean in each third, range, spread and unrest."""
    cues = body.cues(inputs)
    between = mix(body.pairs, cues.places)
    distances = norm(between)
    path = torch.cat([cues.centre, norm(change(cues.centre))])
    steps = inputs.shape[1]
    thirds = torch.eye(steps, device=inputs.device).repeat_interleave(3, 1).reshape(steps, 3, steps).mean(-1)
    summaries = []
    for cue in (path, cues.places, cues.speeds, distances, between / distances, cues.partner):
        spread = (cue - cue.mean(-1, keepdim=True)).square().mean(-1).sqrt()
        unrest = change(cue).abs().mean(-1)
        values = [*(cue @ thirds).unbind(-1), cue.amin(-1), cue.amax(-1)]
        values += [(spread + 0.01).log(), (unrest + 0.002).log()]
        summaries.append(rearrange(values, "s c j n -> n (s c j)"))
    return summaries


class Ridge(nn.Module):
    """Least squares on targets of 0 and 1, over standardised features that come in blocks."""

    mean: Tensor
    spread: Tensor
    share: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, blocks: list[int], classes: int) -> None:
        super().__init__()
        # A block weighs as the root of its size, so that the many pairs do not drown the few joints.
        share = torch.cat([torch.full((size,), max(size, 1) ** -0.25) for size in blocks])
        self.register_buffer("share", share, persistent=False)
        self.register_buffer("mean", torch.zeros(len(share)))
        self.register_buffer("spread", torch.ones(len(share)))
        self.register_buffer("weight", torch.zeros(len(share), classes))
        self.register_buffer("bias", torch.zeros(classes))

    def _standardise(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.spread).clamp_(-_CLAMP, _CLAMP).mul_(self.share)

    def forward(self, features: Tensor) -> Tensor:
        return self._standardise(features) @ self.weight + self.bias

    def fit(self, features: Tensor, targets: Tensor) -> "Ridge":
        """Fit (clips, features) to (clips, classes) targets."""
        self.mean, self.spread = features.mean(0), features.std(0, correction=0) + 1e-3
        x = self._standardise(features)
        offset, y = x.mean(0), targets.float()
        x -= offset
        wide = len(x) < x.shape[1]  # the same solution either way: solve the smaller system
        gram = x @ x.T if wide else x.T @ x
        gram.diagonal().add_(_PENALTY * gram.trace() / len(x) + 1e-6)
        solution = torch.linalg.solve(gram, y - y.mean(0) if wide else x.T @ (y - y.mean(0)))
        self.weight = x.T @ solution if wide else solution
        self.bias = y.mean(0) - offset @ self.weight
        return self
