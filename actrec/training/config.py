"""An experiment's YAML file and overrides, checked whole before any work starts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pytorch_lightning.cli import LightningArgumentParser

from actrec.branches.base import Branch
from actrec.errors import ActrecError, BadFile
from actrec.fusion import Fusion
from actrec.training.data import ActionData
from actrec.training.stage import Stage


@dataclass(frozen=True)
class Experiment:
    name: str
    seed: int
    workers: int | None
    data: ActionData
    branches: dict[str, Stage]
    fusions: dict[str, Stage]
    settings: dict[str, Any]  # resolved; as YAML it runs the same experiment again


def load_experiment(name: str, overrides: Sequence[str] = ()) -> Experiment:
    """Later settings win: the file's shared ones, a branch's, shared overrides, a branch's overrides."""
    config = _read(name)
    shared = {key: config.pop(key) for key in ("trainer", "model") if key in config}
    sections = {f"branches.{key}": value for key, value in (config.pop("branches", None) or {}).items()}
    sections |= {f"fusions.{key}": value for key, value in (config.pop("fusions", None) or {}).items()}
    sections["fusion"] = config.pop("fusion", {"model": "actrec.Fusion"})
    sections = {key: value for key, value in sections.items() if value is not None}

    everywhere, general = [], []
    own: dict[str, list[str]] = {key: [] for key in sections}
    for key, value in _pairs(overrides):
        section = next((each for each in own if f"{key}.".startswith(f"{each}.")), None)
        if key == section and value == "null":
            sections.pop(key, None)
        elif section:
            own[section].append(f"--{key.removeprefix(section + '.')}={value}")
        elif key.startswith(("branches", "fusion")):
            raise ActrecError(f"--{key} names no stage of {name}. Its stages are {', '.join(own)}.")
        else:
            (everywhere if key.startswith(("trainer.", "model.")) else general).append(f"--{key}={value}")

    branches, fusions = {}, {}
    for key, section_config in sections.items():
        if key.startswith("branches."):
            args = [_config({"trainer": shared.get("trainer", {})}), _config(section_config)]
            args += [_config({"model": {"init_args": shared["model"]}})] if "model" in shared else []
            batch = [each for each in general if each.startswith("--data.batch_size=")]
            branches[key.split(".", 1)[1]] = Stage(key, Branch, (*args, *batch, *everywhere, *own[key]))
        else:
            fusions[key.split(".", 1)[-1]] = Stage(key, Fusion, (_config(section_config), *own[key]))
    data, settings = _general(name, [_config(config), *general])
    _check(name, branches, fusions)
    settings["branches"] = {key: stage.settings for key, stage in branches.items()}
    settings["fusions"] = {key: {"model": stage.settings["model"]} for key, stage in fusions.items()}
    settings["fusion"] = settings["fusions"].pop("fusion", None)
    seed, workers = settings["seed_everything"], settings["workers"]
    return Experiment(Path(name).stem, seed, workers, data, branches, fusions, settings)


def built_in() -> dict[str, Traversable]:
    found = sorted(files("experiments").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file for file in found if file.name.endswith(".yaml")}


def _read(name: str) -> dict[str, Any]:
    try:
        return OmegaConf.to_container(_merged(name, Path()), resolve=True)  # type: ignore[return-value]
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise BadFile(name, " ".join(str(error).split()), "Correct the YAML") from error


def _merged(name: str, folder: Path) -> DictConfig:
    """The file's settings, over those of the experiment that it `extends`."""
    path = folder / Path(name).expanduser()
    file = built_in().get(name, path)
    if not file.is_file():
        raise BadFile(name, "there is no such experiment", f"Give a YAML file, or one of {', '.join(built_in())}")
    content = yaml.safe_load(file.read_bytes())
    if not isinstance(content, dict):
        raise BadFile(name, "it holds no settings", "Start from `extends: folder`")
    if "extends" not in content:
        return OmegaConf.create(content)
    parent = _merged(str(content.pop("extends")), path.parent)
    if "class_path" in (content.get("data") or {}):
        parent.pop("data", None)  # another dataset takes other settings
    return OmegaConf.merge(parent, content)  # type: ignore[return-value]


def _config(settings: object) -> str:
    return f"--config={json.dumps(settings, ensure_ascii=False, default=str)}"


def _pairs(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(overrides)
    for word in words:
        key, equals, value = word.partition("=")
        given = value if equals else next(words, None)
        if not key.startswith("--") or given is None:
            raise ActrecError(f"{word!r} is not an override. Write one as --trainer.max_epochs=5.")
        yield key.removeprefix("--"), given


def _general(name: str, args: list[str]) -> tuple[ActionData, dict[str, Any]]:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--workers", type=int | None)
    parser.add_lightning_class_args(ActionData, "data", subclass_mode=True)
    try:
        parsed = parser.parse_args(args)
    except ArgumentError as error:
        raise ActrecError(f"{name}: {error}") from error
    return parser.instantiate_classes(parsed).data, yaml.safe_load(parser.dump(parsed, skip_none=False))


def _check(name: str, branches: dict[str, Stage], fusions: dict[str, Stage]) -> None:
    if not branches:
        raise ActrecError(f"{name} has no branch. Add one under `branches`.")
    for key in [*branches, *fusions]:
        if not key.isidentifier() or key in branches.keys() & fusions.keys():
            raise ActrecError(f"{name}: {key!r} cannot name a stage. Use a unique name of letters, digits and _.")
    for stage in branches.values():
        stage.build(logger=False)[0].extractor()
    for stage in fusions.values():
        if unknown := set(stage.build(logger=False, accelerator="cpu")[0].branches or ()) - set(branches):
            raise ActrecError(f"{stage.key}: no branch is named {min(unknown)}. Choose from {', '.join(branches)}.")
