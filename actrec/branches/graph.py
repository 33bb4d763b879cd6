"""The graph branch."""

from dataclasses import dataclass
from typing import Any

from actrec.branches.skeleton import SkeletonBranch
from actrec.nets.graph import GraphNet


@dataclass(kw_only=True, eq=False)
class Graph(SkeletonBranch):
    """A graph network on joints, bones and motion.

    Args:
        widths: The channels of each block. Every other block, from the first, halves the steps.
        dropout: The share of the pooled features that training drops.
    """

    widths: tuple[int, ...] = (32, 64, 64, 96)
    dropout: float = 0.2
    statistics: float = 50.0
    lr: float = 0.015

    def make_net(self, shared: dict[str, Any]) -> GraphNet:
        return GraphNet(**shared, widths=self.widths, dropout=self.dropout)
