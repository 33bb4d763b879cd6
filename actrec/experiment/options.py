"""Help on the settings of a class, as LightningCLI gives it."""

from collections.abc import Sequence
from pydoc import locate
from typing import Any

import docstring_parser
from jsonargparse import ArgumentParser
from pytorch_lightning import Trainer

from actrec.errors import ActrecError
from actrec.experiment.config import load_experiment

_HOMES = ["", "actrec.", "data_modules.", "torch.optim.", "pytorch_lightning.cli.", "torch.optim.lr_scheduler."]
_HOMES += ["pytorch_lightning.callbacks.", "pytorch_lightning.loggers."]
_GIVEN = {"optimizer": "params", "lr_scheduler": "optimizer"}  # by the module, and not by the user


def print_help(name: str, overrides: Sequence[str], option: str, class_name: str | None) -> None:
    """`option` is such as "model" or "branches.pose.model". With no class, the experiment's own are described."""
    experiment, (stage, _, section) = load_experiment(name, overrides), option.rpartition(".")
    stages = [*experiment.branches.values(), *experiment.fusions.values()]
    models = [type(each.module()) for each in stages if f"{each.key}.".startswith(f"{stage or 'branches'}.")]
    classes: Any = {"model": models, "trainer": [Trainer], "data": [type(experiment.data)]}.get(section)
    if class_name:
        classes = [each for home in _HOMES if isinstance(each := locate(home + class_name), type)][:1]
    if not classes:
        cause = f"No class is named {class_name}" if class_name else f"--{option}.help needs a class"
        raise ActrecError(f"{cause}. Give a name or an import path, as in --optimizer.help SGD.")
    for kind in dict.fromkeys(classes):
        parser = ArgumentParser(usage=f"the settings of {kind.__name__}", add_help=False)
        parser.add_class_arguments(kind, option, fail_untyped=False, skip={_GIVEN.get(section, "")})
        # The parser reads one docstring, and a dataclass inherits its settings from several.
        docstrings = (docstring_parser.parse(each.__doc__ or "") for each in reversed(kind.__mro__))
        described = {f"{option}.{each.arg_name}": each.description for doc in docstrings for each in doc.params}
        for action in parser._actions:
            action.help = action.help or (described.get(action.dest) or "").replace("%", "%%") or None
        parser.print_help()
