"""Reading an experiment's YAML file, and those that it extends."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from actrec.errors import BadFile
from actrec.experiment import built_in
from actrec.pose.choice import folder_first
from actrec.storage.files import write_bytes
from actrec.storage.migrations import LINEAR_SETTINGS, upgrade_recipe

KINDS = ("branches", "fusions")
_SECTIONS = (*KINDS, "sources")  # the last is a pose recipe's


def read_config(name: str, package: str = "experiments", later: Sequence[str] = ()) -> dict[str, Any]:
    """Each of the `later` files is read as if it extended all before it."""
    try:
        config = _merged(name, Path(), package)
        for name in later:  # an error names the file at fault
            config = _merged(name, Path(), package, config)
        return OmegaConf.to_container(config, resolve=True)  # type: ignore[return-value]
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError, TypeError) as error:
        raise BadFile(name, " ".join(str(error).split()), "Correct the YAML") from error


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def write_config(path: Path, settings: dict[str, Any]) -> None:
    write_bytes(path, as_yaml(settings).encode())


def _merged(name: str, folder: Path, package: str, earlier: DictConfig | None = None) -> DictConfig:
    """The file's settings, over those of the experiment that it `extends`."""
    path, known = folder / Path(name).expanduser(), built_in(package)
    file = known.get(name, path)
    if not file.is_file():
        raise BadFile(name, "there is no such experiment", f"Give a YAML file, or one of {', '.join(known)}")
    if file is path and (beside := str(path.parent.absolute())) not in sys.path:
        sys.path.append(beside)  # for the classes that it names; last, so that no installed package is hidden
    with file.open("rb") as stream:
        if not isinstance(yaml.safe_load(stream), dict):
            raise BadFile(name, "it holds no settings", "Start from `extends: folder`")
        stream.seek(0)
        content: Any = OmegaConf.to_container(OmegaConf.load(stream))  # unlike PyYAML, it refuses a repeated key
    extends = content.get("extends")
    parent = _merged(str(extends), path.parent, package, earlier) if extends else earlier or OmegaConf.create()
    _check(name, content, parent)
    for part in _parts(content, shares_model=package == "experiments"):
        if loose := {key: part.pop(key) for key in list(part) if key not in ("class_path", "init_args")}:
            part["init_args"] = loose | (part.get("init_args") or {})
        if "estimator" in (settings := part.get("init_args") or {}):
            settings["estimator"] = folder_first(settings["estimator"])
    (content := upgrade_recipe(content)).pop("extends", None)
    inherited: Any = OmegaConf.to_container(parent)
    _give_way(inherited, content)
    return OmegaConf.merge(inherited, content)  # type: ignore[return-value]


def _give_way(inherited: dict[str, Any], content: dict[str, Any]) -> None:
    """Change the inherited settings that would defeat this file's."""
    branches = inherited.get("branches") or {}
    for key, value in _model_settings(content.get("branches") or {}, "attention").items():
        if probe_follows(branches, key):
            branches["probe"]["model"].setdefault("init_args", {})[key] = value
    for key in ("data", "optimizer", "lr_scheduler"):
        if "class_path" in (content.get(key) or {}):
            inherited.pop(key, None)  # another class takes other settings
    for name, section in branches.items():  # this file's shared settings beat those that a branch inherits
        own = {"model": _model_settings(branches, name), "trainer": (section or {}).get("trainer") or {}}
        for part, settings in own.items():
            settings |= {key: value for key, value in (content.get(part) or {}).items() if key in settings}
        for key in {"optimizer", "lr_scheduler"} & content.keys() & (section or {}).keys():
            del section[key]


def probe_follows(branches: dict[str, Any], setting: str) -> bool:
    """Whether the probe reads the attention branch's features, of which this is a setting. One backbone serves both."""
    attention, probe = (_model_settings(branches, name).get(setting) for name in ("attention", "probe"))
    return (
        class_of(branches.get("probe")) == "actrec.FrameProbe"
        and setting in LINEAR_SETTINGS["probe"]
        and attention == probe
    )


def class_of(section: dict[str, Any] | None) -> str | None:
    model = (section or {}).get("model")
    return model.get("class_path") if isinstance(model, dict) else None


def _model_settings(branches: dict[str, Any], name: str) -> dict[str, Any]:
    model = (branches.get(name) or {}).get("model")
    return model.get("init_args") or {} if isinstance(model, dict) else {}


def _check(name: str, content: dict[str, Any], parent: DictConfig) -> None:
    for key in ("trainer", "model", *_SECTIONS):
        if not isinstance(content.get(key) or {}, dict):
            raise BadFile(name, f"`{key}` does not hold named settings", "Write them as `name: value` below it")
    for kind in _SECTIONS:
        for stage, section in (content.get(kind) or {}).items():
            if section is None and parent and stage not in (parent.get(kind) or {}):
                raise BadFile(name, f"it leaves out {stage}, which it does not inherit", "Check the spelling")
            if not isinstance(section, dict | None):
                raise BadFile(name, f"`{stage}` is {section!r}", "Give its settings, or null to leave it out")


def _parts(content: dict[str, Any], shares_model: bool) -> list[dict[str, Any]]:
    """The data modules and the models, whose settings may be written without `init_args`."""
    sections = (each for kind in KINDS for each in (content.get(kind) or {}).values())
    holders = [each for each in (content.get("fusion"), *sections) if isinstance(each, dict)]
    parts = [content.get("data"), None if shares_model else content.get("model")]
    parts += [each.get("model") for each in holders]
    parts += [each.get("data") for each in (content.get("sources") or {}).values() if each]
    return [part for part in parts if isinstance(part, dict)]
