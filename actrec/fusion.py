"""Fusion of the frozen branches' logits."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import torch
import yaml
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.func import functional_call
from torch.utils.data import DataLoader

from actrec.branches.base import BaseBranch
from actrec.errors import ActrecError, stored
from actrec.layers.balance import class_weights
from actrec.layers.blend import Blend
from actrec.metrics import cross_entropy, make_metric, metric_name, update_metric
from actrec.records import Labels
from actrec.runs import Run
from actrec.scores import Scores, stack
from actrec.storage.files import digest, read_json
from actrec.training.data import ActionData
from actrec.training.module import BaseModule, quieten_lightning

_HEAD_START = 2.0  # log odds for a closed-form model: where clips are too few to validate, networks lack clips too
_LEAST_LOSS = 0.05  # added to an input's, as a few clips cannot show that it never errs


class ScoreBatch(NamedTuple):
    ids: Sequence[str]
    logits: dict[str, Tensor]  # (clips, classes) by branch; a row of NaN is an abstention
    targets: Tensor  # (clips, classes)


@dataclass(eq=False)
class BranchScores(LightningDataModule):
    """Frozen branches' scores on one fold, joined by clip id. Fusion learns from those of the validation clips."""

    scores: Mapping[str, Mapping[str, Scores]]  # by "val" or "test", and then by branch
    labels: Labels
    truth: Mapping[str, Sequence[str]]  # each clip's labels
    inputs: Mapping[str, object] = field(default_factory=dict)  # equal for branches that read the same features
    closed_form: Collection[str] = ()

    def __post_init__(self) -> None:
        super().__init__()

    @classmethod
    def from_run(cls, folder: Path | str, fold: int = 0) -> Self:
        """The scores that an experiment saved."""
        run = Run(Path(folder).expanduser())
        scores = {s: {name: run.scores(fold, name, s) for name in run.manifest["branches"]} for s in ("val", "test")}
        truth = {clip["id"]: clip["labels"] for clip in read_json(run.clips_file)["clips"]}
        return cls(scores, run.labels, truth, run.manifest["branches"], run.manifest.get("closed_form", ()))

    @classmethod
    def from_branches(cls, branches: Mapping[str, BaseBranch], data: ActionData) -> Self:
        """Score branches that were fitted to this data module."""
        val, test, inputs = {}, {}, {name: each.spec.extractor or each.extractor() for name, each in branches.items()}
        for name, branch in branches.items():
            data.serve(inputs[name])
            if branch.learnt.intersection(map(digest, [*data.split.val, *data.split.test])):
                raise ActrecError(f"{name} was trained on held-out clips. Give the fold that it was fitted to.")
            val[name], test[name] = (branch.score(data.in_order(each)) for each in (data.val_set, data.test_set))
        truth = {each.id: each.labels for each in data.prepared.catalog.recordings}
        closed_form = [name for name, each in branches.items() if each.closed_form]
        return cls({"val": val, "test": test}, data.spec.labels, truth, inputs, closed_form)

    def batch(self, split: str) -> ScoreBatch:
        ids, logits = stack(list(self.scores[split].values()))
        by_branch = dict(zip(self.scores[split], torch.from_numpy(logits).unbind(1), strict=True))
        return ScoreBatch(ids, by_branch, torch.from_numpy(self.labels.encode([self.truth[clip] for clip in ids])))

    def train_dataloader(self) -> DataLoader:
        return DataLoader([self.batch("val")], batch_size=None)  # type: ignore[arg-type]

    def test_dataloader(self) -> DataLoader:
        return DataLoader([self.batch("test")], batch_size=None)  # type: ignore[arg-type]

    predict_dataloader = test_dataloader


@dataclass(kw_only=True, eq=False)
class Fusion(BaseModule):
    """A weighted mean of logits, learnt on validation clips that the branches were not trained on.

    Each branch gets a temperature, and each kind of input a weight, under a Gaussian prior. Branches that read the
    same features err on the same clips, so they share their input's weight by how well each explains the labels.
    The prior centres that weight on √(the input's branches / its mean loss).

    Args:
        learn: False: the plain mean.
        spread: The standard deviation of the prior on each log temperature and log weight.
        evidence: Against another of its input, a branch loses log odds of this × its mean loss × √clips. It is
            the root, as the clips of one person or source are no independent trials.
        branches: The branches to fuse. None: all of them.
        balance: Let a rare class count as much as a usual one.
    """

    learn: bool = True
    spread: float = 0.5
    evidence: float = 0.5
    branches: list[str] | None = None
    balance: bool = True

    def build(self, blend: Blend, labels: Sequence[str]) -> None:  # type: ignore[override]
        super().build(blend, labels)
        self.blend, self.labels = blend, Labels(tuple(labels), blend.multilabel)
        self.metric = make_metric(self.labels)

    def require_branches(self, known: Collection[str]) -> None:
        if unknown := set(self.branches or ()) - set(known):
            raise ActrecError(f"Fusion: no branch is named {min(unknown)}. Choose from {', '.join(known)}.")

    def setup(self, stage: str) -> None:
        if not self.parts:
            if not isinstance(data := self.trainer.datamodule, BranchScores):  # type: ignore[attr-defined]
                raise ActrecError("Fusion reads the branches' scores. Give it an actrec.BranchScores as its data.")
            self.require_branches(data.scores["val"])
            names, labels = tuple(n for n in data.scores["val"] if n in (self.branches or [n])), data.labels
            self.build(Blend(classes=len(labels.names), multilabel=labels.multilabel, branches=names), labels.names)

    def forward(self, logits: Tensor) -> Tensor:
        """(clips, branches, classes) to (clips, classes)."""
        return self.blend(logits, ~logits.isnan().any(-1))

    def _stacked(self, batch: ScoreBatch) -> Tensor:
        return torch.stack([batch.logits[name] for name in self.blend.branches], 1)

    def on_train_start(self) -> None:
        data, names = self.trainer.datamodule, self.blend.branches  # type: ignore[attr-defined]
        same = [[data.inputs.get(one, one) == data.inputs.get(other, other) for other in names] for one in names]
        self._same_input = torch.tensor(same, device=self.device)
        self._head_start = _HEAD_START * torch.tensor([name in data.closed_form for name in names], device=self.device)

    def _objective(self, batch: ScoreBatch) -> tuple[Tensor, Tensor]:
        """The negative log posterior, and the log weights. While it is fitted, `log_weight` holds the inputs'."""
        logits = self._stacked(batch)
        kept = ~logits.isnan().all((1, 2)) & self.learn
        logits, targets, answered = logits[kept], batch.targets[kept], ~logits[kept].isnan().any(-1)
        weights = class_weights(targets) if self.balance else None
        loss = partial(cross_entropy, targets=targets, multilabel=self.blend.multilabel, weights=weights)
        alone = (loss(self.blend.calibrated(logits)) * answered).sum(0)
        merit = self._head_start - self.evidence * alone / max(len(logits), 1) ** 0.5
        share = (merit - merit.where(self._same_input, -torch.inf).logsumexp(1)).clamp(min=-20)
        mean_loss = (alone / answered.sum(0).clamp(min=1)).where(answered.any(0), math.log(self.blend.classes))
        centre = (
            self._same_input.sum(1) / ((share.exp() * mean_loss * self._same_input).sum(1) + _LEAST_LOSS)
        ).log() / 2
        log_weight = (centre + self.blend.log_weight[self._same_input.int().argmax(1)] + share) * self.learn
        fused = loss(functional_call(self.blend, {"log_weight": log_weight}, (logits, answered)))
        prior = torch.stack([value.square().sum() for value in self.parameters()]).sum() / (2 * self.spread**2)
        return (fused.sum() + alone.sum() + prior) / max(len(logits), 1), log_weight

    def training_step(self, batch: ScoreBatch) -> Tensor:
        """One batch holds every clip, and L-BFGS converges within the step."""
        self.trainer.should_stop = True
        return self._objective(batch)[0]

    @torch.no_grad()
    def on_train_batch_end(self, outputs: object, batch: ScoreBatch, batch_idx: int) -> None:
        self.blend.log_weight.copy_(self._objective(batch)[1])

    def test_step(self, batch: ScoreBatch) -> None:
        update_metric(self.metric, self.predict_step(batch), batch.targets)
        self.log(f"test/{metric_name(self.labels)}", self.metric, batch_size=len(batch.targets))

    def predict_step(self, batch: ScoreBatch) -> Tensor:
        return self(self._stacked(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.LBFGS(self.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def fit(self, data: BranchScores) -> Self:
        """Under a trainer of its own, which prints and saves nothing."""
        quieten_lightning()
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        Trainer(accelerator="cpu", devices=1, max_epochs=1, **quiet).fit(self, data)  # type: ignore[arg-type]
        return self

    @torch.no_grad()
    def score(self, data: BranchScores, split: str) -> Scores:
        return Scores(tuple((batch := data.batch(split)).ids), self.labels.names, self.predict_step(batch).numpy())


def refit(run: Run, data: BranchScores, branches: Sequence[str]) -> Fusion:
    """A fusion of some of a run's branches, with the settings of its main one."""
    with stored(run.config_file, yaml.YAMLError, AttributeError):
        settings = (yaml.safe_load(run.config_file.read_bytes()).get("fusion") or {"model": {}})["model"]
    kept = {key: each for key, each in settings.get("init_args", {}).items() if key in Fusion.__dataclass_fields__}
    return replace(Fusion(**kept), branches=list(branches)).fit(data)
