"""Reading what format 1 stored. An export carries this file, so it imports no torch."""

import re
from typing import Any

from actrec import HOMES

# The settings that format 1 lacked, with the values that give its behaviour.
_ADDED: dict[str, Any] = {"Joints": {"speed_rate": None}, "Backbone": {"readout": 1}}
_RENAMED = {"solid": "has_3d"}
_GRADIENT_SETTINGS = ("lr", "weight_decay", "optimizer", "label_smoothing")
# Two settings mixed a linear model into a network's logits. Each is now the branch of this name and class.
SPLIT_OFF = {"statistics": ("ridge", "actrec.SkeletonRidge"), "probe": ("probe", "actrec.FrameProbe")}
LINEAR_SETTINGS = {
    "statistics": ("joints", "mirror", "steps", "views"),
    "probe": ("backbone", "pretrained", "size", "grid", "person_size", "frames", "fps", "window"),
}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """A run's or an export's manifest with all of today's keys. `format` still says how it was stored."""
    if manifest["format"] > 1:
        return manifest
    return {"clip_seconds": 0.0, "long_seconds": None, "neighbours": [], "axes": None} | _upgrade(manifest, _ADDED)


def _upgrade(value: Any, added: dict[str, dict[str, Any]]) -> Any:
    """Format 1 named a class by its module."""
    if isinstance(value, list):
        return [_upgrade(item, added) for item in value]
    if not isinstance(value, dict):
        return value
    upgraded = {key: _upgrade(item, added) for key, item in value.items()}
    home, _, name = str(value.get("class_path")).rpartition(".")
    if home.startswith("actrec.") and name in HOMES:
        settings = {_RENAMED.get(key, key): item for key, item in (upgraded.get("init_args") or {}).items()}
        upgraded |= {"class_path": f"actrec.{name}", "init_args": added.get(name, {}) | settings}
    return upgraded


def upgrade_model(model: dict[str, Any]) -> dict[str, Any]:
    """A model.json. A network that held a linear model becomes the `Mixture` of the two."""
    if model.get("format", 1) > 1:
        return model
    model = _upgrade(model, {})
    settings = model["net"]["init_args"]

    def part(name: str, *keys: str, **more: Any) -> dict[str, Any]:
        shared = {key: settings[key] for key in ("classes", "multilabel", *keys)}
        return {"class_path": f"actrec.{name}", "init_args": shared | more}

    if not model["net"]["class_path"].startswith("actrec."):
        return model
    if settings.pop("statistics", 0):
        linear = part("RidgeNet", "layout", "shape", "steps", "mirror")
    elif (summary := settings.pop("summary", None)) is not None:
        linear = part("ProbeNet", "slices", "features", summary=summary)
    else:
        return model
    return model | {"net": part("Mixture", network=model["net"], linear=linear)}


def upgrade_weights(stored: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Format 1's weights under the names of `fresh`. It mirrored all classes or none, as fresh sided buffers say."""

    def find(name: str) -> Any:
        if re.search(r"(^|\.)sided", name):
            return fresh[name]
        old = re.sub(r"^(network|linear)\.", "", name) if "share" in fresh else name
        return stored[f"probe.{old}" if name.startswith("linear.") and f"probe.{old}" in stored else old]

    return {name: find(name) for name in fresh}


def upgrade_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml, or an experiment file of the same time. Its linear models become branches."""
    recipe = _upgrade(recipe, {})
    branches = recipe.get("branches") or {}
    for branch, section in list(branches.items()):
        model = section.get("model") if isinstance(section, dict) else None
        if not isinstance(model, dict) or not str(model.get("class_path", "actrec.")).startswith("actrec."):
            continue
        settings, closed_form = model.get("init_args") or {}, ("actrec.PCNN", "actrec.Trajectories")
        inherits_one = "class_path" not in model and branch in ("pcnn", "trajectories")
        for key in _GRADIENT_SETTINGS if inherits_one or model.get("class_path") in closed_form else ():
            settings.pop(key, None)
        for setting, (name, kind) in SPLIT_OFF.items():
            if settings.pop(setting, 0) and "extends" not in recipe:
                kept = {key: settings[key] for key in LINEAR_SETTINGS[setting] if key in settings}
                if (linear := {"model": {"class_path": kind, "init_args": kept}}) not in branches.values():
                    branches[f"{branch}_{name}" if name in branches else name] = linear
    return recipe
