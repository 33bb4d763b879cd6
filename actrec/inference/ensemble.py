"""A run's trained networks: features in, probabilities out."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from actrec.errors import ActrecError
from actrec.features.batch import NO_FEATURES
from actrec.inference.probabilities import Probabilities
from actrec.layers.blend import Blend
from actrec.layers.saving import load_classifier, load_net
from actrec.runs import RECEIPT, Run, main_stage
from actrec.storage.files import read_json


class FoldModel:
    def __init__(self, run: Run, fold: int, subset: Sequence[str] = ()) -> None:
        """Its blend is the stage named "fusion", or else the last fusion, or else the plain mean.

        That of a `subset` of the branches is fitted now, from their saved validation scores.
        """
        labels, fusions, branches = run.labels, run.manifest["fusions"], tuple(run.manifest["branches"])
        plain = Blend(classes=len(labels.names), multilabel=labels.multilabel, branches=branches)
        self.blend = cast(Blend, load_net(run.stage(fold, main_stage(fusions)))) if fusions else plain
        if subset and set(subset) != set(self.blend.branches):
            from actrec.fusion import BranchScores, refit  # late: nothing else in prediction needs Lightning

            self.blend = refit(run, BranchScores.from_run(run.root, fold), subset).blend
        self.classifiers = {}
        for name in self.blend.branches:
            receipt = run.stage(fold, name) / RECEIPT
            if not receipt.exists() or read_json(receipt)["train_clips"]:  # with none, it saved scores but no model
                self.classifiers[name] = load_classifier(receipt.parent)

    @torch.inference_mode()
    def logits(self, features: Mapping[str, np.ndarray]) -> Tensor:
        """(1, branches, classes), with NaN where a branch abstains."""
        logits = torch.full((1, len(self.blend.branches), self.blend.classes), torch.nan)
        for index, name in enumerate(self.blend.branches):
            if name in self.classifiers and len(values := features.get(name, NO_FEATURES)):
                logits[:, index] = self.classifiers[name](torch.from_numpy(values)[None], torch.tensor([len(values)]))
        return logits


class Ensemble:
    """The mean of the folds' probabilities, or one fold's."""

    def __init__(self, run: Run, fold: int | None = None, subset: Sequence[str] = ()) -> None:
        if unknown := set(subset) - set(known := run.manifest["branches"]):
            raise ActrecError(f"{run.root} has no branch {min(unknown)!r}. Choose from {','.join(known)}.")
        folds = range(len(run.manifest["folds"]))
        if fold is not None and fold not in folds:
            named = ", ".join(f"{number} ({name})" for number, name in enumerate(run.manifest["folds"]))
            raise ActrecError(f"{run.root} has no fold {fold}. Its folds are {named}.")
        self.models = [FoldModel(run, number, subset) for number in (folds if fold is None else [fold])]
        self.branches = self.models[0].blend.branches

    @torch.inference_mode()
    def __call__(self, features: Mapping[str, np.ndarray]) -> Probabilities:
        rows = vote([model.blend for model in self.models], [model.logits(features) for model in self.models])
        return Probabilities.from_rows(rows.numpy(), self.branches)


def vote(blends: Sequence[Blend], logits: Sequence[Tensor]) -> Tensor:
    """Each fold's (1, branches, classes) logits to the folds' mean (1 + branches, classes) probabilities."""
    rows = []
    for blend, each in zip(blends, logits, strict=True):
        answered = ~each.isnan().any(-1)
        alone = blend.calibrated(each).masked_fill(~answered[..., None], torch.nan)
        both = torch.cat([blend(each, answered), alone[0]])
        rows.append(both.sigmoid() if blend.multilabel else both.softmax(-1))
    return torch.stack(rows).nanmean(0)
