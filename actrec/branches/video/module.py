"""The video branch: a pretrained video network, frozen or fine-tuned."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.data import Dataset

from actrec.branches.base import Branch
from actrec.branches.video.augment import RandomWindows
from actrec.branches.video.features import VideoFeatures, VideoFrames, WindowExtractor
from actrec.branches.video.network import TunedVideoNet, VideoHead
from actrec.branches.video.text import class_vectors, trust
from actrec.errors import require_within
from actrec.features.backbones.hub import XCLIP
from actrec.features.backbones.video import VideoBackbone
from actrec.features.backbones.video_encoders import reads_text
from actrec.layers.classifier import Classifier
from actrec.layers.matrix import FeatureMatrix
from actrec.layers.sampling import Windows
from actrec.layers.selection import choose
from actrec.layers.svm import fit_linear
from actrec.metrics import cross_entropy
from actrec.records import Recording
from actrec.training.dataset import Batch, ClipDataset, DataSpec

_C = 100.0  # the penalty on the head's errors, for descriptors of unit length
_REGIONS = ((1.0, 1.0), (1.0, 0.0), (1.0, 3.0))  # the weights of the frame and the person; the first wins a tie


@dataclass(kw_only=True, eq=False)
class VideoModel(Branch):
    """Logistic regression on a pretrained video network. With `tune`, gradient steps then train both.

    Args:
        backbone: X-CLIP, V-JEPA 2, VideoMAE or TimeSformer, by its name on the Hugging Face hub or its folder; or a
            timm model, which reads each frame alone.
        pretrained: False uses fixed random weights.
        num_frames: Frames in a window, for V-JEPA 2 or a timm model. None: the model's own, or 8.
        crop_size: The side of their pictures, likewise. None: the model's own.
        seconds: A clip is cut into windows of about this length, and their probabilities are averaged.
        windows: The most windows. Those of a longer clip are longer.
        person: A frozen model also reads a crop that follows the person, and uses it where held-out clips gain.
        text: Start the head from the class names' text vectors, where the training clips show that they help.
        tune: Fine-tune this many of the last blocks, or "all" of the network. 0 leaves it frozen.
        layer_decay: Each block learns at this share of the rate of the next.
        mirror: Fine-tuning mirrors half of the windows. Turn it on only where no class depends on left and right.
    """

    backbone: str = XCLIP
    pretrained: bool = True
    num_frames: int | None = None
    crop_size: int | None = None
    seconds: float = 5.0
    windows: int = 4
    person: bool = False
    text: bool = True
    tune: int | Literal["all"] = 0
    layer_decay: float = 0.8
    mirror: bool = False
    lr: float = 1e-4

    def __post_init__(self) -> None:
        self.backbone = str(self.backbone)  # a Path would keep a checkpoint from loading
        super().__post_init__()
        require_within("seconds", self.seconds, 0.1)
        require_within("windows", self.windows, 1, 64)
        require_within("layer_decay", self.layer_decay, 0, 1)

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return not self.tune

    def extractor(self) -> WindowExtractor:
        folder = Path(self.backbone).expanduser()
        name = str(folder.absolute()) if folder.is_dir() else self.backbone
        backbone = VideoBackbone(name, self.crop_size or 0, self.pretrained, frames=self.num_frames or 0)
        if self.tune:
            return VideoFrames(backbone=backbone, seconds=self.seconds, windows=self.windows)
        return VideoFeatures(backbone=backbone, seconds=self.seconds, windows=self.windows, person=self.person)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        assert isinstance(spec.extractor, WindowExtractor)
        if not self.tune:
            return Classifier(
                Windows(1, 1), self.make_net(VideoHead, spec, regions=spec.shape[0], features=spec.shape[-1])
            )
        blocks = None if self.tune == "all" else self.tune
        return Classifier(
            Windows(1, 1), self.make_net(TunedVideoNet, spec, backbone=spec.extractor.backbone, blocks=blocks)
        )

    def epochs(self, clips: int) -> int:
        return 5 if self.tune else 1

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Fine-tuning starts from the frozen model's head, as a random head's gradients would undo the pretraining."""
        if self.tune:
            with self.trainer.precision_plugin.forward_context():
                pooled = self.pool_clips(batches, lambda windows: self.net.head.pool(self.net.encode(windows)))
            self._fit(self.net.head, *pooled)

    def fit_head(self, batches: Iterable[Batch]) -> None:
        if not self.tune:
            self._fit(self.net, *self.pool_clips(batches, self.net.pool))

    def _fit(self, head: VideoHead, rows: FeatureMatrix, targets: Tensor, groups: Tensor) -> None:
        assert isinstance(self.spec.extractor, WindowExtractor)
        pooled, its_targets, its_groups = rows.sample(targets, groups)

        def describe(regions: Tensor) -> Tensor:
            head.fit_scales(pooled, regions)
            return head.descriptor(pooled)

        regions = pooled.new_ones(1)
        if head.regions > 1:
            regions = choose(pooled.new_tensor(_REGIONS), describe, its_targets, its_groups, self.spec.labels, 1.0)
        head.fit_scales(pooled, regions)

        text = pooled.new_zeros(head.classes, head.features)
        if self.text and reads_text(backbone := self.spec.extractor.backbone):
            text = class_vectors(backbone, [[name] for name in self.spec.classes]).to(text)
            text = text * trust(pooled[:, 0, 0] @ text.T, its_targets, head.multilabel)

        def loss(logits: Tensor, wanted: Tensor) -> Tensor:
            by_name, labels = wanted.unbind(1)
            return cross_entropy(logits + by_name, labels, head.multilabel, weights=self.class_weights).sum()

        wanted = torch.stack([torch.cat([block[:, 0, 0] @ text.T for block in rows]), targets], 1)
        weight, bias = fit_linear(rows.map(head.descriptor), wanted, loss, _C)
        head.linear.load_state_dict({"weight": weight, "bias": bias})
        head.add_text(text)

    def training_set(self, clips: ClipDataset, recordings: Sequence[Recording]) -> Dataset | None:
        if not isinstance(extractor := self.spec.extractor, VideoFrames):
            return None
        return RandomWindows(clips, recordings, extractor, self.mirror, torch.initial_seed())

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for name, parameter in self.net.named_parameters():
            if parameter.requires_grad:
                groups[self.net.below_top.get(name, 0), parameter.ndim > 1].append(parameter)
        return [
            {"params": parameters, "lr": self.lr * self.layer_decay**below, "weight_decay": self.weight_decay * decays}
            for (below, decays), parameters in sorted(groups.items())
        ]
