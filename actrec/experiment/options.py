"""Help on the settings of a class, as LightningCLI gives it."""

from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from actrec.branches.base import BaseBranch
from actrec.errors import ActrecError
from actrec.experiment.config import load_experiment
from actrec.experiment.stage import StageConfig


def print_help(name: str, overrides: Sequence[str], option: str, class_name: str | None) -> None:
    """`option` is such as "model" or "branches.pose.model". With no class, the experiment's own are described."""
    stage, _, section = option.rpartition(".") if option.startswith(("branches.", "fusion")) else ("", "", option)
    if class_name and section != "data":
        try:
            _ = StageConfig(option, BaseBranch, (f"--{section}.help={class_name}",)).settings
        except SystemExit:  # the parser has printed it
            return
    experiment = load_experiment(name, [*overrides, *[f"--data={class_name}"] * bool(class_name)])
    stages = [*experiment.branches.values(), *experiment.fusions.values()]
    models = [type(each.module()) for each in stages if each.key.startswith(stage or "branches.")]
    classes: dict[str, list[Any]] = {"model": models, "trainer": [Trainer], "data": [type(experiment.data)]}
    if not classes.get(section):
        raise ActrecError(f"--{option}.help needs a class. Name one after it, as in --optimizer.help SGD.")
    for kind in dict.fromkeys(classes[section]):
        parser = LightningArgumentParser(usage=f"the settings of {kind.__name__}", add_help=False, description="")
        parser.add_class_arguments(kind, option, fail_untyped=False)
        parser.print_help()
