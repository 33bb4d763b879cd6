"""Dataclasses as JSON, so that a run can name its parts without pickling them."""

import dataclasses
from typing import Any

from actrec import HOMES
from actrec.errors import ActrecError
from actrec.storage.imports import find_class


class Part:
    """A dataclass that its fields rebuild. Only subclasses of this are ever built from a run's files."""


def class_path(kind: type) -> str:
    """The public name of one of actrec's classes, and the import path of any other."""
    return f"{'actrec' if HOMES.get(kind.__name__) == kind.__module__ else kind.__module__}.{kind.__qualname__}"


def to_spec(value: Any) -> Any:
    if isinstance(value, Part) and dataclasses.is_dataclass(value):
        fields = {field.name: to_spec(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"class_path": class_path(type(value)), "init_args": fields}
    return [to_spec(item) for item in value] if isinstance(value, tuple | list) else value


def from_spec(spec: Any) -> Any:
    if isinstance(spec, dict):
        if not issubclass(kind := find_class(spec["class_path"]), Part):
            raise ActrecError(f"{spec['class_path']} is not a part of a model. Train the run again.")
        return kind(**{name: from_spec(value) for name, value in spec["init_args"].items()})
    return tuple(from_spec(item) for item in spec) if isinstance(spec, list) else spec
