"""The P-CNN branch (paper B §3.2)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from actrec.branches.base import BackboneBranch, ClosedFormBranch
from actrec.branches.pcnn.features import PartFeatures
from actrec.branches.pcnn.network import GatedParts, PartSVM
from actrec.errors import ActrecError
from actrec.features.backbones import MOBILENET
from actrec.layers.classifier import Classifier
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.sampling import Segments
from actrec.layers.selection import choose, held_out_margins
from actrec.layers.svm import LOGITS_PER_MARGIN, LinearSVM
from actrec.metrics import cross_entropy
from actrec.training.dataset import Batch, DataSpec


@dataclass(kw_only=True, eq=False)
class PCNN(BackboneBranch, ClosedFormBranch):
    """A linear SVM on the hands, the upper body, the body and the frame. It takes no gradient steps.

    Args:
        flow: Add the optical flow's features.
        gap: Steps between the frames that are subtracted.
        select: Keep the region that cross-validates best within the training clips. False keeps all five.
        all_can_win: Keep all five unless one region alone does better.
        per_clip: Choose for each clip, by a gate inside the network, in place of once for all clips.
        c: The SVM's penalty on errors.
    """

    backbone: str = MOBILENET
    size: int = 96
    flow: bool = True
    gap: int = 3
    select: bool = True
    all_can_win: bool = True
    per_clip: bool = False
    c: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_clip and not self.select:
            raise ActrecError("per_clip chooses a region, and select=false keeps them all. Give only one of the two.")

    def extractor(self) -> PartFeatures:
        return self.make_extractor(PartFeatures, flow=self.flow)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        parts, streams, features = spec.shape
        kind = GatedParts if self.per_clip else PartSVM
        net = self.make_net(kind, spec, parts=parts, streams=streams, features=features, together=self.all_can_win)
        return Classifier(Segments(self.frames), net)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        net = self.net
        rows, targets, groups = self.pool_clips(batches, net.pool)
        pooled, *known = rows.sample(targets, groups)
        net.norm = pooled.norm(dim=-1, keepdim=True).mean(0).clamp(min=1e-6)
        if isinstance(net, GatedParts):
            self._fit_gate(net, pooled, *known)
            self._fit_experts(net, rows, targets)
        elif isinstance(net, PartSVM):
            net.chosen = self._choose(pooled, *known)
            net.svm.fit(rows.map(partial(net.descriptor, chosen=net.chosen)), targets, self.c)

    def _choose(self, pooled: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
        alone = torch.eye(self.net.parts, dtype=torch.bool, device=pooled.device)
        if not self.select:
            return alone.any(0)
        candidates = [alone.any(0), *alone] if self.all_can_win else alone
        return choose(candidates, partial(self.net.descriptor, pooled), targets, groups, self.spec.labels, self.c)

    def _fit_gate(self, net: GatedParts, pooled: Tensor, targets: Tensor, groups: Tensor) -> None:
        """On held-out answers, as every expert is sure and right on the clips that it has learnt."""
        descriptors = (net.candidate(pooled, index) for index in range(len(net.experts)))
        logits = LOGITS_PER_MARGIN * torch.stack([held_out_margins(x, targets, groups, self.c) for x in descriptors], 1)
        net.gate.fit(logits, net.seen(pooled), cross_entropy(logits, targets, net.multilabel))

    def _fit_experts(self, net: GatedParts, rows: FeatureMatrix, targets: Tensor) -> None:
        for index, expert in enumerate(net.experts):
            assert isinstance(expert, LinearSVM)
            expert.fit(rows.map(partial(net.candidate, index=index)), targets, self.c)
