"""A pose recipe's YAML file and overrides, checked whole before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actrec.errors import ActrecError
from actrec.experiment.config import FOR_EVERY_BRANCH, argument, as_config, pairs, parse_settings, settings_parser
from actrec.experiment.recipe import read_config
from actrec.experiment.stage import StageConfig
from actrec.pose.trainable.data import PoseData, PoseSource
from actrec.pose.trainable.module import PoseEstimator

_STAGE = ("model", *FOR_EVERY_BRANCH)
_AS_IN_AN_EXPERIMENT = ("data.batch_size", "data.num_workers")


@dataclass(frozen=True)
class PoseRecipe:
    name: str
    stage: StageConfig
    data: PoseData
    settings: dict[str, Any]  # resolved; as YAML it trains the same network again


def load_recipe(name: str, overrides: Sequence[str] = ()) -> PoseRecipe:
    given = list(pairs(overrides))
    config = read_config(name, "experiments.pose", [value for key, value in given if key == "config"])
    sections = {key: each for key, each in (config.pop("sources", None) or {}).items() if each is not None}
    staged = [as_config({"model": "actrec.PoseEstimator"})]
    staged += [as_config({key: value}) for key in _STAGE if (value := config.pop(key, None))]
    general, shared, own = [as_config(config)], list[str](), {key: list[str]() for key in sections}
    for key, value in (each for each in given if each[0] != "config"):
        key = key.removeprefix("data.") if key in _AS_IN_AN_EXPERIMENT else key
        top, _, rest = key.partition(".")
        source, _, setting = rest.partition(".")
        if top != "sources":
            (staged if top in _STAGE else shared if top == "data" else general).append(argument(key, value))
        elif source not in own:
            raise ActrecError(f"--{key} names no source of {name}. Its sources are {', '.join(own)}.")
        elif not setting and value == "null":
            sections.pop(source, None)
        else:
            own[source].append(argument(setting or "config", value))

    stage, sources = StageConfig(name, PoseEstimator, tuple(staged)), {}
    parser = settings_parser(seed=True)
    parser.add_class_arguments(PoseData, skip={"sources"})
    _, loading = parse_settings(name, parser, general)
    settings = loading | {key: value for key in _STAGE if (value := stage.settings.get(key))}
    settings["sources"] = {}
    for key, section in sections.items():  # later arguments win, so a source's own overrides beat the shared ones
        (parser := settings_parser()).add_class_arguments(PoseSource)
        built, plain = parse_settings(f"sources.{key}", parser, [as_config(section), *shared, *own[key]])
        sources[key], settings["sources"][key] = PoseSource(**{each: built[each] for each in plain}), plain
    del loading["seed_everything"]
    return PoseRecipe(Path(name).stem, stage, PoseData(sources=sources, **loading), settings)
