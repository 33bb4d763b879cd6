"""The probe branch."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch

from actrec.branches.attention.module import CubeBranch
from actrec.branches.base import ClosedFormBranch
from actrec.branches.probe.network import ProbeNet
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Windows
from actrec.layers.selection import choose
from actrec.training.dataset import Batch, DataSpec


@dataclass(kw_only=True, eq=False)
class FrameProbe(CubeBranch, ClosedFormBranch):
    """A linear SVM on a frozen backbone's features. With the attention branch's settings, it shares that one's cubes.

    Args:
        c: The SVM's penalty on errors.
    """

    c: float = 1.0

    def make_classifier(self, spec: DataSpec) -> Classifier:
        slices, features = spec.shape
        net = self.make_net(ProbeNet, spec, summary=self.grid**2, slices=slices, features=features)
        return Classifier(Windows(self.window, stride=1), net)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        net = self.net
        rows, targets, groups = self.pool_clips(batches, net.pool)
        pooled, its_targets, its_groups = rows.sample(targets, groups)
        net.fit_centre(pooled)
        views = torch.eye(len(net.sizes), dtype=torch.bool, device=pooled.device)
        if len(views) > 1:  # the scene tells some actions apart, and only the body others
            describe, candidates = partial(net.descriptor, pooled), [views.any(0), *views]
            net.chosen = choose(candidates, describe, its_targets, its_groups, self.spec.labels, self.c)
        net.svm.fit(rows.map(partial(net.descriptor, chosen=net.chosen)), targets, self.c)
