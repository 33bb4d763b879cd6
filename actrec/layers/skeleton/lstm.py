"""What the two skeleton LSTMs share."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, autocast, nn

from actrec.layers.skeleton.body import Poses, change, mix, norm, standardiser
from actrec.layers.skeleton.network import SkeletonNet


@dataclass(kw_only=True, eq=False)
class SkeletonLSTM(SkeletonNet):
    """A stacked LSTM on its paper's `coordinates`, with heights, distances and motion beside them if `cues` is set."""

    cues: bool
    hidden: int
    layers: int
    dropout: float
    expansion: int = 0

    def make_layers(self) -> None:
        size = self.features(self.blank()).shape[-1]
        self.standardise = standardiser(nn.BatchNorm1d, size) if self.cues else nn.Identity()
        self.expand = nn.Sequential(nn.Linear(size, self.expansion), nn.Tanh()) if self.expansion else nn.Identity()
        self.lstm = nn.LSTM(self.expansion or size, self.hidden, self.layers, batch_first=True)
        self.drop = nn.Dropout(self.dropout)
        # Bare coordinates have no redundancy: dropping one would move a joint.
        self.drop_inputs = self.drop if self.cues or self.expansion else nn.Identity()
        self.head = nn.Linear(self.hidden, self.classes)

    def coordinates(self, points: Tensor) -> Tensor:
        """Normalise (clips, steps, people, joints, coordinates) by the main person's pose."""
        raise NotImplementedError

    def features(self, poses: Poses) -> Tensor:
        if not self.cues:
            return (self.coordinates(poses.points) * (poses.confidence.amax((1, 3), keepdim=True) > 0)).flatten(2)
        own = self.coordinates(poses.points[:, :, :1]).index_select(3, self.body.main)
        motion = self.body.kinematics(poses)
        distances = self.body.sort_pairs(norm(mix(self.body.pairs, motion.places)))
        path = torch.cat([motion.centre, norm(motion.centre[::2]), norm(change(motion.centre))])
        parts = (path, distances, self.body.sort_joints(motion.from_any_side()), motion.partner)
        more = torch.cat([part.flatten(0, 1) for part in parts])
        return torch.cat([own.flatten(2), rearrange(more, "f n t -> n t f")], -1)

    def states(self, features: Tensor) -> Tensor:
        """The last layer's hidden states, (clips, steps, hidden)."""
        features = self.standardise(features.flatten(0, 1)).reshape_as(features)
        features = self.drop_inputs(self.expand(features))
        with autocast("cpu", enabled=False):  # most CPUs have no LSTM in bfloat16
            return self.lstm(features.float())[0]


def last_step(values: Tensor, mask: Tensor) -> Tensor:
    """Take each clip's last step before the padding from (clips, steps, size)."""
    index = (mask.sum(1) - 1)[:, None, None].expand_as(values[:, :1])
    return values.gather(1, index)[:, 0]
