"""An experiment's YAML file and overrides, checked whole before any work starts."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from actrec.branches.base import BaseBranch
from actrec.errors import ActrecError, require_within
from actrec.experiment.recipe import KINDS, class_of, probe_follows, read_config
from actrec.experiment.stage import StageConfig, parse
from actrec.fusion import Fusion
from actrec.pose.choice import folder_first
from actrec.storage.migrations import SPLIT_OFF
from actrec.training.data import ActionData

Overrides = list[tuple[str, str]]

_PATHS = ("root", "manifest", "val_manifest", "test_manifest", "label_map", "estimator")
FOR_EVERY_BRANCH = ("trainer", "optimizer", "lr_scheduler")


@dataclass(frozen=True)
class Experiment:
    name: str
    seed: int
    workers: int | None
    init_from: str | None  # a finished run, whose weights the branches start from
    data: ActionData
    branches: dict[str, StageConfig]
    fusions: dict[str, StageConfig]
    settings: dict[str, Any]  # resolved; as YAML it runs the same experiment again
    left_out: list[str]  # the file's branches that are switched off


def load_experiment(name: str, overrides: Sequence[str] = ()) -> Experiment:
    given = list(pairs(overrides))
    config = read_config(name, later=[value for key, value in given if key == "config"])
    for_all = {key: value for key in FOR_EVERY_BRANCH if (value := config.pop(key, None))}
    model = config.pop("model", None) or {}
    given = _for_linear_branches(model, [each for each in given if each[0] != "config"], config.get("branches") or {})
    sections = {f"{kind}.{key}": value for kind in KINDS for key, value in (config.pop(kind, None) or {}).items()}
    sections["fusion"] = config.pop("fusion", {"model": "actrec.Fusion"})
    known = set(sections)
    sections = {key: value for key, value in sections.items() if value is not None}

    in_file = [f"--model.{key}={each if isinstance(each, str) else json.dumps(each)}" for key, each in model.items()]
    shared, general = [], []
    own: dict[str, list[str]] = {key: [] for key in sections}
    for key, value in given:
        section = next((each for each in own if f"{key}.".startswith(f"{each}.")), None)
        if key in known and value == "null":
            sections.pop(key, None)
        elif section:
            own[section].append(f"--{key.removeprefix(section + '.')}={value}")
        elif key.startswith(("branches", "fusion")):
            raise ActrecError(f"--{key} names no stage of {name}. Its stages are {', '.join(own)}.")
        elif key.startswith("model.") or key.partition(".")[0] in FOR_EVERY_BRANCH:
            shared.append(f"--{key}={value}")
        else:
            general.append(argument(key, value))
    shared += [each for each in general if each.startswith("--data.batch_size=")]

    branches, fusions = {}, {}
    for key, section_config in sections.items():
        if key.startswith("branches."):
            stage = StageConfig(key, BaseBranch, (as_config({"trainer": {}} | for_all), as_config(section_config)))
            # Later arguments win, so a branch's own overrides beat the shared ones, which beat the file.
            defaults = [each for each in in_file if not _sets(section_config, each)]
            args = (*stage.args, *(each for each in [*defaults, *shared] if _takes(stage, each)), *own[key])
            branches[key.split(".", 1)[1]] = replace(stage, args=args)
        else:
            fusions[key.split(".", 1)[-1]] = StageConfig(key, Fusion, (as_config(section_config), *own[key]))
    data, settings = _general(name, [as_config(config), *general])
    _check(name, branches, fusions)
    if unused := [each for each in in_file + shared if not any(_takes(stage, each) for stage in branches.values())]:
        raise ActrecError(f"No branch of {name} has the setting {unused[0].partition('=')[0]}. Check its spelling.")
    settings["branches"] = {key: stage.settings for key, stage in branches.items()}
    settings["fusions"] = {key: {"model": stage.settings["model"]} for key, stage in fusions.items()}
    settings["fusion"] = settings["fusions"].pop("fusion", None)
    seed, workers = settings["seed_everything"], settings["workers"]
    off = sorted(key.removeprefix("branches.") for key in known - sections.keys() if key.startswith("branches."))
    return Experiment(Path(name).stem, seed, workers, settings["init_from"], data, branches, fusions, settings, off)


def _for_linear_branches(model: dict[str, Any], given: Overrides, branches: dict[str, Any]) -> Overrides:
    """The probe follows a change of the attention branch's features. `statistics=0` and `probe=0` leave them out."""
    named = [(key.replace(".init_args", ""), value) for key, value in given]
    changed = ((key.removeprefix("branches.attention.model."), value) for key, value in named if "attention." in key)
    followed = [(f"branches.probe.model.{key}", value) for key, value in changed if probe_follows(branches, key)]
    shared = {f"model.{key}": str(model.pop(key)) for key in SPLIT_OFF if key in model} | dict(named)
    kinds = [kind for key, (_, kind) in SPLIT_OFF.items() if shared.get(f"model.{key}") in ("0", "0.0")]
    off = [name for name, each in branches.items() if class_of(each) in kinds]
    kept = [each for each in given if not re.search(rf"(^|\.)model\.(init_args\.)?({'|'.join(SPLIT_OFF)})$", each[0])]
    return [*followed, *kept, *((f"branches.{name}", "null") for name in off)]


def load_data(settings: dict[str, Any] | None, overrides: Sequence[str]) -> ActionData:
    """A data module alone, from the `data` section of an experiment."""
    stored = [as_config({"data": settings})] if settings else []
    return _general("data", [*stored, *(argument(key, value) for key, value in pairs(overrides))])[0]


def argument(key: str, value: str) -> str:
    setting = key.rpartition(".")[2]
    own = key.replace(".init_args", "") == f"data.{setting}"
    if own and setting in (*_PATHS, "group_pattern") and value != "null":
        value = folder_first(value) if setting == "estimator" else value
        return as_config({"data": {"init_args": {setting: value}}})  # YAML would take "[old]" for a list
    return f"--{key}={value}"


def _sets(section: dict[str, Any], override: str) -> bool:
    """Whether a branch's own part of the file has this setting."""
    model = section.get("model")
    return isinstance(model, dict) and override.partition("=")[0].split(".")[1] in (model.get("init_args") or {})


def _takes(stage: StageConfig, override: str) -> bool:
    """A shared --model.NAME reaches the branches that have a setting NAME."""
    section, *names = override.partition("=")[0].replace(".init_args", "").split(".")
    return section != "--model" or names[0] in stage.settings["model"]["init_args"]


def as_config(settings: object) -> str:
    return f"--config={json.dumps(settings, ensure_ascii=False, default=str)}"


def pairs(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(overrides)
    for word in words:
        key, equals, value = word.partition("=")
        given = value if equals else next(words, None)
        if not key.startswith("--") or given is None:
            raise ActrecError(f"{word!r} is not an override. Write one as --trainer.max_epochs=5.")
        yield key.removeprefix("--"), given


def settings_parser(seed: bool = False) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    if seed:
        parser.add_argument("--seed_everything", type=int, default=0)
    return parser


def parse_settings(where: str, parser: LightningArgumentParser, args: list[str]) -> tuple[Namespace, dict[str, Any]]:
    """The values with their classes instantiated, and the same as plain settings."""
    parsed, settings = parse(parser, where, args)
    require_within("--seed_everything", parsed.get("seed_everything", 0), 0, 2**32 - 1)
    if (built := parser.instantiate(parsed)).get("data"):
        _pin_paths(built.data, settings["data"]["init_args"])
    return built, settings


def _general(name: str, args: list[str]) -> tuple[ActionData, dict[str, Any]]:
    parser = settings_parser(seed=True)
    parser.add_argument("--workers", type=int | None)
    parser.add_argument("--init_from", type=str | None)
    parser.add_lightning_class_args(ActionData, "data", subclass_mode=True)
    built, settings = parse_settings(name, parser, args)
    require_within("--workers", 1 if built.workers is None else built.workers, 1)
    if built.data is None:
        raise ActrecError(f"{name} names no dataset. Start it with `extends: folder`.")
    return built.data, settings


def _pin_paths(data: object, settings: dict[str, Any]) -> None:
    """Make the data's paths absolute, so that saved settings run from any folder."""
    for setting in _PATHS:
        if isinstance(path := getattr(data, setting, None), Path) and (path.expanduser().exists() or setting == "root"):
            settings[setting] = str(path.expanduser().absolute())


def _check(name: str, branches: dict[str, StageConfig], fusions: dict[str, StageConfig]) -> None:
    if not branches:
        raise ActrecError(f"{name} has no branch. Add one under `branches`.")
    for key in [*branches, *fusions]:
        if not key.isidentifier() or key in branches.keys() & fusions.keys():
            raise ActrecError(f"{name}: {key!r} cannot name a stage. Use a unique name of letters, digits and _.")
    for stage in [*branches.values(), *fusions.values()]:
        if not stage.settings.get("model"):
            raise ActrecError(f"{stage.key} has no model. Give it one, such as `model: {{class_path: actrec.Pose}}`.")
    for stage in branches.values():
        stage.module().extractor()
        stage.trainer_arguments()  # it builds the callbacks and loggers
        stage.bare_trainer()
    for stage in fusions.values():
        stage.module().require_branches(branches)
