"""The graph branch."""

from dataclasses import dataclass

from torch import Tensor

from actrec.branches.graph.network import GraphNet
from actrec.branches.skeleton import SkeletonBranch
from actrec.layers.skeleton.augment import shift_levels


@dataclass(kw_only=True, eq=False)
class Graph(SkeletonBranch):
    """A graph network on joints, bones and motion.

    Args:
        widths: The channels of each block. Every other block, from the first, halves the steps.
        convolution: The channels of a convolution over time that runs beside the graph. 0 leaves it out.
        dropout: The share of the pooled features, and of the convolution's inputs, that training drops.
        shift: Training moves the level of each input for a whole clip, by this many times the spread among clips
            of one class. The network then leans on motion, which carries over to new views and people.
    """

    widths: tuple[int, ...] = (32, 64, 64, 96)
    convolution: int = 96
    dropout: float = 0.2
    shift: float = 1.5
    lr: float = 0.015

    network = GraphNet

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """Each path is supervised alone, so that neither leans on the other."""
        features = tuple(shift_levels(each, targets, self.shift) for each in self.training_features(inputs, targets))
        return self.cross_entropy(self.net.path_logits(features), targets).mean()
