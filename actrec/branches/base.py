"""Base LightningModules for one input stream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, autocast, nn
from torch.utils.data import DataLoader, Dataset

from actrec.errors import ActrecError
from actrec.features.backbones import DINOV2, Backbone
from actrec.features.base import Extractor
from actrec.layers.balance import class_weights, score_gains
from actrec.layers.base import Net
from actrec.layers.classifier import Classifier
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.sampling import Sampler
from actrec.metrics import cross_entropy, make_metric, metric_name, update_metric
from actrec.records import Recording
from actrec.scores import Scores
from actrec.storage.files import digest
from actrec.training.data import ActionData
from actrec.training.dataset import Batch, ClipDataset, DataSpec
from actrec.training.module import BaseModule, GradientModule
from actrec.training.run_folder import pack_run

_CALIBRATION_CLIPS = 2048

AnyNet = TypeVar("AnyNet", bound=Net)
AnyExtractor = TypeVar("AnyExtractor", bound=Extractor)


@dataclass(kw_only=True, eq=False)
class BaseBranch(BaseModule):
    """One model on one extractor's features. A subclass gives `extractor` and `make_classifier`.

    Args:
        balance: Let a rare class count as much as a usual one. False favours the common classes, which
            can raise plain accuracy.
    """

    balance: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.initial_weights: Callable[[Net], dict[str, Tensor]] | None = None  # set it to fine-tune
        self.learnt: set[str] = set()  # digests of the training clips' ids
        self._calibrated = self._begun = False
        self._packed_run: Callable[[], bytes] | bytes = b""

    def extractor(self) -> Extractor:
        raise NotImplementedError

    def make_classifier(self, spec: DataSpec) -> Classifier:
        raise NotImplementedError

    def supervision(self) -> Extractor | None:
        """Extracts further targets of the training clips. Prediction never runs it. They are zero where it abstains."""
        return None

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Fit buffers to the training clips, or a sample of many, in evaluation mode, before any gradient step."""

    def fit_head(self, batches: Iterable[Batch]) -> None:
        """Fit buffers to the training clips, in evaluation mode, whenever new weights are validated or saved.

        The batches can be gone through several times. Collect features in a `FeatureMatrix`, as they may not fit.
        """

    def training_set(self, clips: ClipDataset, recordings: Sequence[Recording]) -> Dataset | None:
        """A dataset that decodes the training clips itself, by numbered draws. None: the cached features serve."""
        return None

    def epochs(self, clips: int) -> int:
        """How long an experiment trains it unless `trainer.max_epochs` says."""
        return 1

    @property
    def start_digest(self) -> str | None:
        """Identify the weights that training starts from, if they are not random."""
        return None

    @property
    def net(self) -> Any:
        return self.classifier.net

    def make_net(self, kind: type[AnyNet], spec: DataSpec, **sizes: Any) -> AnyNet:
        """A network whose fields take `sizes`, the data's classes, and this branch's settings of the same names."""
        known: dict[str, Any] = vars(self) | {"classes": len(spec.classes), "multilabel": spec.multilabel} | sizes
        return kind(**{each.name: known[each.name] for each in fields(kind) if each.name in known})

    def build(self, spec: DataSpec, sampler: Sampler, net: Net) -> None:  # type: ignore[override]
        super().build(spec, sampler, net)
        self.spec, self.classifier = spec, Classifier(sampler, net)
        self.val_metric, self.test_metric = make_metric(spec.labels), make_metric(spec.labels)
        self.class_weights: Tensor = nn.Buffer(torch.ones(len(spec.classes)))

    def size_for(self, spec: DataSpec) -> None:
        """The data module calls this in its `setup`, so that callbacks find the network in theirs."""
        if self.parts:
            self.spec.require_like(spec)
        else:
            classifier = self.make_classifier(spec)
            self.build(spec, classifier.sampler, classifier.net)

    def setup(self, stage: str) -> None:
        self._begun = False
        if self.closed_form and stage == "fit" and self.trainer.world_size > 1:
            raise ActrecError(f"{type(self).__name__} has no gradients to share. Give its Trainer devices=1.")
        if not self.parts or (stage == "fit" and not isinstance(self.trainer.datamodule, ActionData)):  # type: ignore[attr-defined]
            raise ActrecError("A branch is sized by its data module. Give one: trainer.fit(model, data).")

    def forward(self, features: Tensor | Batch, lengths: Tensor | None = None) -> Tensor:
        """A batch, or padded (clips, steps, ...) features, to (clips, classes) logits. An empty clip gets NaN."""
        if not isinstance(features, Tensor):
            return self(features["features"], features["lengths"])
        features = features.to(self.device)
        lengths = (torch.full((len(features),), features.shape[1]) if lengths is None else lengths).to(self.device)
        with autocast(features.device.type, enabled=False):  # scores are those that prediction gives
            return self.classifier(features, lengths.clamp(min=1)).masked_fill(lengths[:, None] == 0, torch.nan)

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothing = getattr(self, "label_smoothing", 0.0)
        return cross_entropy(logits, targets, self.spec.multilabel, smoothing, self.class_weights)

    def validation_step(self, batch: Batch) -> None:
        update_metric(self.val_metric, logits := self(batch), batch["targets"])
        loss = self.cross_entropy(logits, batch["targets"]).mean()
        self.log("val/loss", loss, batch_size=len(logits), sync_dist=True)
        self.log(f"val/{metric_name(self.spec.labels)}", self.val_metric, prog_bar=True, batch_size=len(logits))

    def test_step(self, batch: Batch) -> None:
        update_metric(self.test_metric, logits := self(batch), batch["targets"])
        self.log(f"test/{metric_name(self.spec.labels)}", self.test_metric, batch_size=len(logits))

    def predict_step(self, batch: Batch) -> Tensor:
        return self(batch)

    @torch.no_grad()
    def score(self, loader: DataLoader) -> Scores:
        """The logits of one of a data module's loaders, by clip id. It runs on this process alone."""
        logits = [self.eval()(batch).cpu().numpy() for batch in _OnDevice(loader, self)]
        blank = np.empty((0, len(self.spec.classes)), np.float32)
        return Scores(tuple(loader.dataset.ids), self.spec.classes, np.concatenate([blank, *logits]))  # type: ignore[attr-defined]

    def pool_clips(
        self, batches: Iterable[Batch], pool: Callable[[Tensor], Tensor]
    ) -> tuple[FeatureMatrix, Tensor, Tensor]:
        """Each clip's mean of `pool` over its test views, its targets and its group."""
        rows, targets, groups = FeatureMatrix(), [], []
        for batch in batches:
            inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
            pooled = [pool(views[real.any(-1)]).mean(0) for views, real in zip(inputs, mask, strict=True)]
            rows.append(torch.stack(pooled))
            targets.append(batch["targets"])
            groups.append(batch["groups"])
        return rows, torch.cat(targets), torch.cat(groups)

    def on_fit_start(self) -> None:
        if self._begun:  # a callback saved a checkpoint first
            return
        data: ActionData = self.trainer.datamodule  # type: ignore[attr-defined]
        self._begun, self.learnt = True, self.learnt | set(map(digest, data.train_set.ids))
        self._targets, self._head_step = torch.from_numpy(data.train_set.targets), -1
        self._packed_run = partial(pack_run, data.prepared, data.split, self.spec, type(self).__name__.lower())
        if self.balance:
            self.class_weights.copy_(class_weights(self._targets))
        if self.closed_form or not self._calibrated:  # trained weights rely on their calibration
            self._without_gradients(self.calibrate, _CALIBRATION_CLIPS)
            self.net.load_state_dict(self.initial_weights(self.net) if self.initial_weights else {}, strict=False)
            self._calibrated = True
        if self.closed_form:
            self._update_head()

    def _without_gradients(self, fit: Callable[[Iterable[Batch]], None], most: int | None = None) -> None:
        """The clips are the same on every rank, so that all fit the same buffers."""
        training = self.training
        with torch.no_grad():
            fit(_OnDevice(self.trainer.datamodule.training_clips(most), self.eval()))  # type: ignore[attr-defined]
        self.train(training)

    def _update_head(self) -> None:
        """Fit the head to the present weights, unless that is done."""
        if self.trainer.state.fn != "fit" or self.trainer.state.finished:
            return
        self.on_fit_start()
        if (step := 0 if self.closed_form else self.global_step) != self._head_step:
            self._head_step = step
            self._without_gradients(self.fit_head)
            for head in self.modules():
                if self.balance and (amplify := getattr(head, "amplify", None)):  # a linear model's scores
                    amplify(score_gains(self._targets).to(self.device))

    def on_validation_start(self) -> None:
        self._update_head()

    def on_train_end(self) -> None:
        self._update_head()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The checkpoint holds the whole model, and the rest of a run's folder for `actrec.Recognizer`."""
        super().on_save_checkpoint(checkpoint)
        before = dict(self.named_buffers())
        self._update_head()
        weights = checkpoint["state_dict"]  # a callback may have put averaged ones there
        weights |= {name: new for name, new in self.named_buffers() if new is not before[name] and name in weights}
        if callable(self._packed_run):
            self._packed_run = self._packed_run()
        checkpoint |= {"actrec_run": self._packed_run, "actrec_learnt": sorted(self.learnt)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._calibrated, self._packed_run = True, checkpoint.get("actrec_run", b"")
        self.learnt = set(checkpoint.get("actrec_learnt", ()))


@dataclass(frozen=True)
class _OnDevice:
    """A loader's batches on a module's device. It can be gone through again."""

    loader: DataLoader
    module: BaseBranch

    def __iter__(self) -> Iterator[Batch]:
        return (self.module.transfer_batch_to_device(batch, self.module.device, 0) for batch in self.loader)


@dataclass(kw_only=True, eq=False)
class Branch(BaseBranch, GradientModule):
    """A branch whose network is trained by gradient steps. A subclass may give its own `loss`.

    Args:
        label_smoothing: The share of each target that is spread over all classes.
    """

    label_smoothing: float = 0.1

    def epochs(self, clips: int) -> int:
        return min(max(clips // 100, 15), 20)

    def loss(self, inputs: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """The loss on one training view of each clip: (clips, steps, ...) and (clips, steps)."""
        return self.cross_entropy(self.net(inputs, mask), targets).mean()

    def training_view(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, mask = self.classifier.sample(batch["features"], batch["lengths"])
        return inputs[:, 0], mask[:, 0]

    def configure_optimizers(self) -> Any:
        return None if self.closed_form else super().configure_optimizers()

    def training_step(self, batch: Batch) -> Tensor | None:
        if self.closed_form:  # its settings leave no weight to train
            self.trainer.should_stop = True
            return None
        return self.log_loss(self.loss(*self.training_view(batch), batch["targets"]), len(batch["targets"]))


@dataclass(kw_only=True, eq=False)
class ClosedFormBranch(BaseBranch):
    """A branch that `calibrate` and `fit_head` fit, with its weights as buffers.

    Lightning validates and saves only after a step, so its fit is one step that does nothing.
    """

    closed_form = True

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch) -> None:
        self.trainer.should_stop = True


@dataclass(kw_only=True, eq=False)
class BackboneBranch(BaseBranch):
    """A model on a frozen image network's features. Branches with the same backbone, size and frames share a pass.

    Args:
        backbone: A timm model, or googlenet.
        pretrained: False uses fixed random weights, and downloads nothing.
        size: The side of the backbone's input.
        frames: Frames taken from a clip, evenly in time.
        fps: Take frames at this rate, and `frames` of them at most.
    """

    backbone: str = DINOV2
    pretrained: bool = True
    size: int = 140
    frames: int = 8
    fps: float | None = None

    def make_extractor(self, kind: Callable[..., AnyExtractor], **settings: Any) -> AnyExtractor:
        backbone = Backbone(self.backbone, self.size, self.pretrained)
        return kind(frames=self.frames, fps=self.fps, backbone=backbone, **settings)
