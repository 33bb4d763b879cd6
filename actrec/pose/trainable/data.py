"""Training a pose network on a recipe's sources, and scoring it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch.utils.data import DataLoader

from actrec.console import say
from actrec.errors import ActrecError
from actrec.experiment.callbacks import drop_if_damaged
from actrec.experiment.launch import Ranks
from actrec.experiment.pose_config import Recipe
from actrec.features.frames import plain_names
from actrec.layouts import Layout
from actrec.pose.squares import ROOM
from actrec.pose.trainable.clips import clip_examples
from actrec.pose.trainable.crops import to_crop
from actrec.pose.trainable.module import PoseEstimator, named_joints
from actrec.pose.trainable.network import PoseNet
from actrec.pose.trainable.pictures import Centred, Examples, FreshDraws, Mixture, Pictures, PoseData
from actrec.pose.trainable.targets import KNOWN, KNOWN_3D, LOCATION, POINT
from actrec.runs import WEIGHTS
from actrec.storage.code import training_code
from actrec.storage.files import digest, write_bytes
from actrec.training.data import LateLoader
from actrec.training.engine import Engine

TOLERANCES = (0.05, 0.2)  # of PCK, in longer sides of the true joints' bounds
_EPOCHS = 20


def gather_examples(recipe: Recipe, ranks: Ranks) -> dict[str, Examples]:
    """Each source's pictures, in the one layout that the network learns. A share of 0 gives none to train on."""
    found = {}
    for name, source in recipe.sources.items():
        try:
            data = source.data
            each = (
                data.examples()
                if isinstance(data, PoseData)
                else clip_examples(data, source.frames, source.fold, ranks)
            )
        except ActrecError as error:
            raise ActrecError(f"sources.{name}: {error}") from error
        nothing = Pictures([], each.train.targets[:0], each.train.layout)
        found[name] = each if source.share else replace(each, train=nothing, learnt=[])
    _require_pictures(recipe, found)
    layout = _layout(recipe.stage.module(), [each.train for each in found.values() if len(each.train)])
    for name, each in found.items():
        found[name] = replace(each, train=each.train.named(layout), held_out=each.held_out.named(layout))
    _require_pictures(recipe, found)
    if untaught := lacking(found, KNOWN):
        raise ActrecError(f"No source teaches {', '.join(untaught)}. Name other joints with --model.joints.")
    return found


def _require_pictures(recipe: Recipe, found: Mapping[str, Examples]) -> None:
    for name, each in found.items():
        if recipe.sources[name].share and not len(each.train):
            raise ActrecError(
                f"sources.{name} has no training picture with a person whose joints the network learns. "
                f"Check its data and --model.joints, or leave it out with --sources.{name}=null."
            )


def _layout(module: PoseEstimator, sources: list[Pictures]) -> Layout:
    if module.joints:
        return named_joints(module.joints)
    chosen = [each for each in sources if each.in_3d] or sources
    seen = (np.array(plain_names(each.layout))[each.targets[..., KNOWN].any(0)].tolist() for each in chosen)
    return tuple(dict.fromkeys(name for names in seen for name in names))


def lacking(examples: Mapping[str, Examples], channel: int) -> list[str]:
    """The joints that no training picture has in 2D (KNOWN) or in 3D (KNOWN_3D)."""
    taught = np.any([each.train.targets[..., channel].any(0) for each in examples.values()], 0)
    return [name for name, known in zip(next(iter(examples.values())).train.layout, taught, strict=True) if not known]


@dataclass(frozen=True)
class PoseFit:
    """Calling it trains the network, and saves its weights. Every rank calls it."""

    recipe: Recipe
    train: dict[str, Pictures]
    folder: Path

    @property
    def checkpoint(self) -> Path:
        sources = [(each.paths, hashlib.sha256(each.targets.tobytes()).hexdigest()) for each in self.train.values()]
        return self.folder / f"{digest(self.recipe.settings, sources, training_code(PoseEstimator.__module__))}.ckpt"

    def __call__(self, device: torch.device) -> None:
        recipe, sources = self.recipe, list(self.train.values())
        engine = Engine(
            recipe.stage, self.checkpoint, recipe.seed_everything, recipe.name, use_distributed_sampler=False
        )
        module, trainer = engine.module, engine.trainer
        module.build(sources[0].layout)
        shares = [recipe.sources[name].share for name in self.train]
        draws = -(-recipe.epoch_pictures // (recipe.batch_size * trainer.world_size)) * recipe.batch_size
        loader = LateLoader(
            Mixture(sources, shares, module.size, draws, recipe.seed_everything),
            recipe.batch_size,
            sampler=FreshDraws(draws, trainer.global_rank, trainer.world_size),
            num_workers=recipe.num_workers,
            generator=torch.Generator(),  # starting workers must not move the global one
        )
        engine.fit(loader, _EPOCHS, "--model.lr")
        if trainer.is_global_zero:
            weights = {name: value.cpu().contiguous() for name, value in module.net.state_dict().items()}
            write_bytes(self.folder / WEIGHTS, save(weights))

    def run(self, ranks: Ranks) -> None:
        drop_if_damaged(checkpoint := self.checkpoint)
        if checkpoint.exists():
            say("Training goes on from its last checkpoint.")
        ranks.run([self] * ranks.count)


@torch.inference_mode()
def score(net: PoseNet, pictures: Pictures, batch_size: int, device: torch.device) -> dict[str, float | None]:
    """PCK in 2D and MPJPE in millimetres from the hips, over the joints in sight, given each person's true square."""
    net, errors, solid_errors = net.eval().to(device), [torch.empty(0)], [torch.empty(0)]
    for batch in DataLoader(Centred(pictures, net.design.size), batch_size):
        targets, estimate = to_crop(batch["targets"], batch["squares"]), net(batch["crops"].to(device).float())[1][-1]
        in_sight = (targets[..., KNOWN] > 0) & (batch["targets"][..., 0] >= 0)
        errors.append(ROOM * (estimate.points.cpu() - targets[..., POINT]).norm(dim=-1)[in_sight])
        gaps = (estimate.locations.cpu() - targets[..., LOCATION]).norm(dim=-1)
        solid_errors.append(1000 * gaps[in_sight & (targets[..., KNOWN_3D] > 0)])
    flat = torch.cat(errors)
    values = {f"PCK@{each}": (flat <= each).float() for each in TOLERANCES} | {"MPJPE": torch.cat(solid_errors)}
    return {name: float(each.mean()) if len(each) else None for name, each in values.items()}
