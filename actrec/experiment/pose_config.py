"""A pose recipe's YAML file and overrides, checked whole before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from pytorch_lightning.cli import LightningArgumentParser

from actrec.errors import ActrecError
from actrec.experiment.config import argument, as_config, pairs, pin_paths
from actrec.experiment.recipe import read_config
from actrec.experiment.stage import StageConfig, refusal
from actrec.pose.trainable.module import PoseEstimator
from actrec.pose.trainable.pictures import PoseData
from actrec.training.data import ActionData

_SOURCE = {"share": 1.0, "frames": 8, "fold": 0}
_GENERAL = {"seed_everything": 0, "batch_size": 32, "epoch_pictures": 3200, "num_workers": 0}
_AS_IN_AN_EXPERIMENT = ("data.batch_size", "data.num_workers")
_AT_LEAST_ONE = ("frames", "batch_size", "epoch_pictures")


@dataclass(frozen=True)
class Source:
    data: ActionData | PoseData
    share: float  # of each batch, against the other sources' shares; 0: only scored
    frames: int  # pictures taken from each clip
    fold: int  # of the clips' protocol: its test clips are held out


@dataclass(frozen=True)
class Recipe:
    name: str
    stage: StageConfig
    sources: dict[str, Source]
    seed_everything: int
    batch_size: int
    epoch_pictures: int
    num_workers: int
    settings: dict[str, Any]  # resolved; as YAML it trains the same network again


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    config = read_config(name, "experiments.pose")
    sections = config.pop("sources", None) or {}
    own = {key: [as_config(section)] for key, section in sections.items() if section is not None}
    staged = [as_config({"model": "actrec.PoseEstimator"})]
    staged += [as_config({key: value}) for key in ("model", "trainer") if (value := config.pop(key, None))]
    general, left_out = [as_config(config)] if config else [], set()
    shared: list[str] = []
    for key, value in pairs(overrides):
        key = key.removeprefix("data.") if key in _AS_IN_AN_EXPERIMENT else key
        top, _, rest = key.partition(".")
        source, _, setting = rest.partition(".")
        if top == "sources" and source not in own:
            raise ActrecError(f"--{key} names no source of {name}. Its sources are {', '.join(own)}.")
        if top == "sources" and not setting and value == "null":
            left_out.add(source)
        elif top == "sources":
            own[source].append(argument(setting or "config", value))
        else:
            {"model": staged, "trainer": staged, "data": shared}.get(top, general).append(argument(key, value))

    stage, sources = StageConfig(name, PoseEstimator, tuple(staged)), {}
    stage.module()
    values, settings = _parse(name, _GENERAL, general)
    settings |= {"model": stage.settings["model"], "trainer": stage.settings["trainer"], "sources": {}}
    for key, (section, *specific) in own.items():
        if key not in left_out:  # later arguments win, so a source's own overrides beat the shared ones
            given, settings["sources"][key] = _parse(f"sources.{key}", _SOURCE, [section, *shared, *specific])
            sources[key] = Source(**given)
    if not any(source.share for source in sources.values()):
        raise ActrecError(f"{name} has no source to train on. Add one under `sources`, with a share above 0.")
    return Recipe(Path(name).stem, stage, sources, **values, settings=settings)


def _parse(where: str, defaults: dict[str, Any], args: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values, and the same as plain settings."""
    parser = LightningArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    for key, default in defaults.items():
        parser.add_argument(f"--{key}", type=type(default), default=default)
    if defaults is _SOURCE:
        parser.add_subclass_arguments((ActionData, PoseData), "data", required=True)
    try:
        parsed = parser.parse_args(args)
    except ArgumentError as error:
        raise refusal(where, error) from error
    for key in defaults:
        if not (least := int(key in _AT_LEAST_ONE)) <= parsed[key] < 2**32:
            raise ActrecError(f"{where}: {key} is {parsed[key]}. Give a number from {least} to {2**32 - 1}.")
    settings, built = yaml.safe_load(parser.dump(parsed, skip_unset=False)), parser.instantiate(parsed)
    if defaults is _SOURCE:
        pin_paths(built.data, settings["data"]["init_args"])
    return {key: built[key] for key in settings}, settings
