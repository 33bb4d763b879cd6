"""Experiments: their recipes, their plan of fits, and running those."""

from importlib.resources import files
from importlib.resources.abc import Traversable


def built_in(package: str = "experiments") -> dict[str, Traversable]:
    found = sorted(files(package).iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): file for file in found if file.name.endswith(".yaml")}
