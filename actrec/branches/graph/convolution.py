"""Convolutions over time, on features that are the same from any side and for either hand."""

import torch
from einops import rearrange
from torch import Tensor, nn

from actrec.layers.skeleton.body import Body, Kinematics, norm, standardiser

_STRIDES = (1, 2, 2)


def invariant_features(body: Body, motion: Kinematics) -> Tensor:
    """(features, clips, steps): the relations of each pair of joints, and each joint's own measurements."""
    kinds = (
        *body.relations(motion),
        body.sort_joints(torch.cat([motion.from_any_side(), motion.posture()])),
        norm(motion.centre[::2]),
        motion.partner[-2:],
    )
    return torch.cat([kind.flatten(0, 1) for kind in kinds])


class TemporalConvolution(nn.Module):
    def __init__(self, in_features: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            standardiser(nn.BatchNorm1d, in_features),
            nn.Dropout1d(dropout),
            nn.Conv1d(in_features, width, 1, bias=False),
        )
        self.when = nn.Parameter(0.3 * torch.randn(width, 1))
        self.normalise = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU())
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, stride, 1, bias=False),
                nn.BatchNorm1d(width),
                nn.ReLU(),
                nn.Dropout(dropout / 2),
            )
            for stride in _STRIDES
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * len(_STRIDES) * width, classes))

    def forward(self, features: Tensor) -> Tensor:
        """The head reads the mean and the maximum over time of every layer."""
        time = torch.linspace(-1, 1, features.shape[-1], device=features.device)
        hidden, pooled = self.normalise(self.embed(rearrange(features, "c n t -> n c t")) + self.when * time), []
        for layer in self.layers:
            hidden = layer(hidden)
            pooled += [hidden.mean(-1), hidden.amax(-1)]
        return self.head(torch.cat(pooled, 1))
