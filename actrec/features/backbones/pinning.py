"""Settling which weights an experiment's backbones have, before anything is extracted."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import torch

from actrec.features.backbones import READOUT, Backbone
from actrec.features.base import Extractor
from actrec.features.backbones.encoder import require_usable
from actrec.runs import Run
from actrec.storage.specs import Part, from_spec


def inherit_backbones(extractors: dict[str, Extractor], source: Run | None) -> dict[str, Extractor]:
    """A backbone that the source run has takes its pin and readout. Any other takes today's readout."""
    stored = {name: _backbones(from_spec(spec)) for name, spec in source.manifest["branches"].items()} if source else {}
    known = {(each.name, each.pretrained): each for backbones in stored.values() for each in backbones}

    def inherit(branch: str, backbone: Backbone) -> Backbone:
        # A branch whose backbone has changed is refused next, and the error should name that change alone.
        like = known.get((backbone.name, backbone.pretrained)) or next(iter(stored.get(branch, ())), None)
        return replace(backbone, pin=like.pin, readout=like.readout) if like else replace(backbone, readout=READOUT)

    return {name: _change_backbones(each, partial(inherit, name)) for name, each in extractors.items()}


def pin_backbones(extractors: dict[str, Extractor], device: torch.device) -> dict[str, Extractor]:
    """Fetch and pin every backbone's weights, and refuse a backbone that cannot run."""
    pinned = {name: _change_backbones(each, Backbone.pinned) for name, each in extractors.items()}
    for backbone in dict.fromkeys(_backbones(tuple(pinned.values()))):
        require_usable(backbone, device)
    return pinned


def _change_backbones(value: Any, change: Callable[[Backbone], Backbone]) -> Any:
    """A copy of a part, or of a tuple of parts, with every backbone in it changed."""
    if isinstance(value, Backbone):
        return change(value)
    if isinstance(value, Part) and is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _change_backbones(getattr(value, f.name), change) for f in fields(value)})
    return tuple(_change_backbones(each, change) for each in value) if isinstance(value, tuple) else value


def _backbones(value: Any) -> list[Backbone]:
    found: list[Backbone] = []

    def note(backbone: Backbone) -> Backbone:
        found.append(backbone)
        return backbone

    _change_backbones(value, note)
    return found
