"""The ridge branch."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from actrec.branches.base import ClosedFormBranch
from actrec.branches.ridge.network import RidgeNet
from actrec.branches.skeleton import JointBranch
from actrec.layers.matrix import FeatureMatrix
from actrec.training.dataset import Batch


@dataclass(kw_only=True, eq=False)
class SkeletonRidge(JointBranch, ClosedFormBranch):
    """Ridge regression on statistics of a clip's joints. It needs far fewer clips than a network does."""

    network = RidgeNet

    def fit_head(self, batches: Iterable[Batch]) -> None:
        merged, both, targets, any_sided = FeatureMatrix(), FeatureMatrix(), [], bool(self.net.sided.any())
        for batch in batches:
            statistics = self.net.statistics(self.middle_view(batch)[0])
            merged.append(statistics.chunk(2, 1)[0].clone())
            targets.append(batch["targets"])
            if any_sided:
                both.append(statistics)
        self.net.ridge.fit(merged, torch.cat(targets))
        if any_sided:
            self.net.sided_ridge.fit(both, torch.cat(targets))
