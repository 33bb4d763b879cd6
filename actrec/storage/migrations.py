"""Reading what earlier formats stored. An export carries this file, so it imports no torch."""

from typing import Any

# The settings that format 1 lacked, with the values that give its behaviour.
_ADDED_IN_2 = {"actrec.features.joints.Joints": {"speed_rate": None}}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """A run's or an export's manifest with all of today's keys. `format` still says how it was stored."""
    if manifest["format"] > 1:
        return manifest
    return {"clip_seconds": 0.0, "long_seconds": None, "neighbours": [], "axes": None} | _with_added_settings(manifest)


def _with_added_settings(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_added_settings(item) for item in value]
    if not isinstance(value, dict):
        return value
    upgraded = {key: _with_added_settings(item) for key, item in value.items()}
    if added := _ADDED_IN_2.get(str(value.get("class_path"))):
        upgraded["init_args"] = added | upgraded["init_args"]
    return upgraded


def upgrade_weights(stored: dict[str, Any], fresh: dict[str, Any], format: int) -> dict[str, Any]:
    """A network's state dict. Format 1 mirrored all classes or none, as a fresh network's sided buffers say."""
    if format > 1:
        return stored
    return {name: value for name, value in fresh.items() if name.startswith("sided")} | stored
