"""The LightningDataModule of a pose network: pictures with joints, from any number of sources."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from actrec.errors import ActrecError, require_within
from actrec.features.frames import plain_names
from actrec.layouts import Layout
from actrec.pose.trainable.clips import clip_examples
from actrec.pose.trainable.pictures import Centred, Examples, FreshDraws, MixedCrops, PictureData
from actrec.pose.trainable.targets import KNOWN
from actrec.training.data import ActionData
from actrec.training.dataset import LateLoader
from actrec.training.extraction import ONE_CPU, Strategy


@dataclass
class PoseSource:
    """A dataset, and how a pose network uses it.

    Args:
        data: Any dataset with video, or one of single pictures.
        share: Its weight in each batch, against the other sources' shares. 0: it is only scored.
        frames: Pictures taken from each clip.
        fold: The fold of the clips' protocol whose test clips are held out, unless the dataset names one.
    """

    data: ActionData | PictureData
    share: float = 1.0
    frames: int = 8
    fold: int = 0

    def examples(self, strategy: Strategy) -> Examples:
        data = self.data
        if isinstance(data, PictureData):
            found = data.examples()
        else:
            found = clip_examples(data, self.frames, self.fold if data.fold is None else data.fold, strategy)
        return found if self.share else replace(found, train=found.train.take([]), learnt=[])


@dataclass(kw_only=True, eq=False)
class PoseData(LightningDataModule):
    """Training batches that mix the sources in their shares, and a test loader for each with held-out pictures.

    Args:
        sources: The sources, by name.
        batch_size: Pictures in a batch.
        epoch_pictures: Pictures that an epoch draws, on all devices together.
        num_workers: Processes that load pictures.
    """

    sources: Mapping[str, PoseSource]
    batch_size: int = 32
    epoch_pictures: int = 3200
    num_workers: int = 0

    def __post_init__(self) -> None:
        super().__init__()
        for name, least in {"batch_size": 1, "epoch_pictures": 1, "num_workers": 0}.items():
            require_within(name, getattr(self, name), least, 2**32 - 1)
        for name, source in self.sources.items():
            if not isinstance(source, PoseSource):
                raise ActrecError(f"sources.{name} is a {type(source).__name__}. Give actrec.PoseSource(dataset).")
            for setting, least in {"share": 0, "frames": 1, "fold": 0}.items():
                require_within(f"sources.{name}: {setting}", getattr(source, setting), least, 2**32 - 1)
        self._found: dict[str, Examples] = {}

    def gather(self, joints: Layout = (), strategy: Strategy = ONE_CPU, training: bool = True) -> None:
        """Set `examples`, all in one `layout`: `joints`, or else the sources' own. Every rank calls it."""
        if training and not any(source.share for source in self.sources.values()):
            raise ActrecError("There is no source to train on. Add one under `sources`, with a share above 0.")
        for name, source in self.sources.items():
            try:
                self._found[name] = self._found.get(name) or source.examples(strategy)
            except ActrecError as error:
                raise ActrecError(f"sources.{name}: {error}") from error
        self.layout = joints or self._own_joints()
        self.examples = {
            name: replace(each, train=each.train.named(self.layout), held_out=each.held_out.named(self.layout))
            for name, each in self._found.items()
        }
        for name, each in self.examples.items():
            if training and self.sources[name].share and not each.train:
                raise ActrecError(
                    f"sources.{name} has no training picture with a person whose joints the network learns. "
                    f"Check its data and --model.joints, or leave it out with --sources.{name}=null."
                )
        if training and (untaught := self.lacking(KNOWN)):
            raise ActrecError(f"No source teaches {', '.join(untaught)}. Name other joints with --model.joints.")

    def _own_joints(self) -> Layout:
        """Those of the sources that have 3D joints or, if none has, of all."""
        every = [each.train for each in self._found.values()]
        chosen = [each for each in every if each.in_3d] or every
        seen = (np.array(plain_names(each.layout))[each.targets[..., KNOWN].any(0)].tolist() for each in chosen)
        return tuple(dict.fromkeys(name for names in seen for name in names))

    def lacking(self, channel: int) -> list[str]:
        """The joints that no training picture has in 2D (KNOWN) or in 3D (KNOWN_3D)."""
        taught = np.any([each.train.targets[..., channel].any(0) for each in self.examples.values()], 0)
        return [name for name, known in zip(self.layout, taught, strict=True) if not known]

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        self._size, self._rank, self._ranks = module.size, self.trainer.global_rank, self.trainer.world_size
        self.gather(module.layout, self.trainer.strategy, stage == "fit")
        module.setup(stage)  # now, so that callbacks find its network in their own `setup`

    def train_dataloader(self) -> DataLoader:
        shares = [(self.examples[name].train, each.share) for name, each in self.sources.items() if each.share]
        draws = -(-self.epoch_pictures // (self.batch_size * self._ranks)) * self.batch_size
        return LateLoader(
            MixedCrops(shares, self._size, draws, torch.initial_seed()),
            batch_size=self.batch_size,
            sampler=FreshDraws(range(draws * self._ranks), self._ranks, self._rank),  # type: ignore[arg-type]
            num_workers=self.num_workers,
            generator=torch.Generator(),  # starting workers must not move the global one
        )

    def test_dataloader(self) -> list[DataLoader]:
        held_out = (Centred(each.held_out, self._size) for each in self.examples.values() if each.held_out)
        return [DataLoader(each, batch_size=self.batch_size, num_workers=self.num_workers) for each in held_out]

    def predict_dataloader(self) -> list[DataLoader]:
        return self.test_dataloader()
