"""The paths branch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import torch

from actrec.branches.base import ClosedFormBranch
from actrec.branches.paths.network import PathNet
from actrec.branches.skeleton import JointBranch
from actrec.errors import require_within
from actrec.features.joints import Joints
from actrec.layers.matrix import FeatureMatrix
from actrec.training.dataset import Batch


@dataclass(kw_only=True, eq=False)
class JointPaths(JointBranch, ClosedFormBranch):
    """Kernel ridge regression on where the joints go, as the camera sees it. It suits gestures before a fixed camera.

    Args:
        centres: The most training clips that it keeps, to compare a new one with.
    """

    centres: int = 512
    joints: Joints = field(default_factory=partial(Joints, people=1))  # so fusion weighs it as an input of its own
    steps: int = 64
    views: int = 1
    mirror: bool = field(default=False, init=False)

    network = PathNet

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("centres", self.centres, 1, 8192)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        net, rows, labels = self.net, FeatureMatrix(), []
        for batch in batches:
            rows.append(torch.cat(net.describe(self.middle_view(batch)[0]), 1))
            labels.append(batch["targets"])
        described, its_targets = rows.sample(targets := torch.cat(labels))
        net.fit_scales(described)
        # The classes take turns, so that a rare one keeps its clips.
        order = torch.randperm(len(described), generator=torch.Generator().manual_seed(0)).to(described.device)
        turn = (its_targets[order].cumsum(0) * its_targets[order]).amax(1)
        kept = order[turn.where(turn > 0, turn.median()).argsort(stable=True)[: self.centres]]
        net.ridge.fit(rows.map(net.scaled), targets, net.scaled(described[kept]))
