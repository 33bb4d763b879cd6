"""One stage's settings, read by LightningCLI's parser."""

from dataclasses import dataclass
from functools import cache
from types import MethodType
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI, instantiate_class

from actrec.errors import ActrecError

# `train` chooses how often to validate, unless the user does.
_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "check_val_every_n_epoch": None}
_PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")
_NOISE = ("Does not validate", "Subtypes:", "Errors:", "NoneType", "Given value type", "NestedArg")


@dataclass(frozen=True)
class StageConfig:
    """A branch, a fusion or a pose network, as the arguments of its own command line. It can be pickled."""

    key: str  # its place in the experiment, such as "branches.pose"
    base: Any  # the class that its model must extend
    args: tuple[str, ...]

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return _parse(self)[1]

    def specs(self, name: str) -> list[dict[str, Any]]:
        """The trainer's "callbacks" or "logger", each with its `class_path` and `init_args`."""
        given = self.settings["trainer"][name]
        return [each for each in (given if isinstance(given, list) else [given]) if isinstance(each, dict)]

    def module(self) -> Any:
        """A fresh module. `optimizer` and `lr_scheduler` replace its own, as they do in any LightningCLI."""
        module = self._instantiate("model", _parse(self)[0])
        optimizer, scheduler = self.settings.get("optimizer"), self.settings.get("lr_scheduler")

        def configure_optimizers(module: Any) -> Any:
            try:
                made = instantiate_class(module.parameters(), optimizer) if optimizer else module.make_optimizer()
                return LightningCLI.configure_optimizers(module, made, scheduler and instantiate_class(made, scheduler))
            except ValueError as error:
                raise ActrecError(f"{self.key}: {error}. Correct the optimizer or the lr_scheduler.") from error

        if (optimizer or scheduler) and hasattr(module, "make_optimizer") and not module.closed_form:
            module.configure_optimizers = MethodType(configure_optimizers, module)
        return module

    def trainer_arguments(self, **changed: Any) -> dict[str, Any]:
        """Fresh arguments for `Trainer`, with these settings changed."""
        config = _parse(self)[0].clone()
        for key, value in changed.items():
            config.trainer[key] = value
        return vars(self._instantiate("trainer", config))

    def trainer(self, **arguments: Any) -> Trainer:
        if (precision := self.settings["trainer"]["precision"]) is not None and str(precision) not in _PRECISIONS:
            raise ActrecError(f"{self.key}: precision is {precision}. Use 32-true, bf16-mixed or 16-mixed.")
        try:
            return Trainer(**arguments)
        except Exception as error:  # Lightning refuses a bad value with one of several types
            raise ActrecError(f"{self.key}: {error}") from error

    def bare_trainer(self) -> Trainer:
        """With the devices, and with no callback or logger."""
        return self.trainer(**self.trainer_arguments(logger=False, callbacks=None, check_val_every_n_epoch=1))

    def _instantiate(self, section: str, config: Namespace) -> Any:
        try:
            return _parser(self.base).instantiate(Namespace({section: config[section]}))[section]
        except Exception as error:  # each class refuses a bad value in its own way
            raise ActrecError(f"{self.key}: {error}") from error


def monitored(spec: dict[str, Any] | None) -> str:
    """Which clips' metric a callback or a scheduler monitors: "train", "val", or "" for none."""
    return str((spec or {}).get("init_args", {}).get("monitor") or "").partition("/")[0]


@cache
def _parser(base: Any) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.add_lightning_class_args(base, "model", subclass_mode=True)
    parser.add_argument("--data.batch_size", type=int | None)
    parser.add_optimizer_args()
    parser.add_lr_scheduler_args()
    accelerator = "auto" if torch.cuda.is_available() else "cpu"  # Apple's GPUs lack float64
    parser.set_defaults({f"trainer.{key}": each for key, each in (_DEFAULTS | {"accelerator": accelerator}).items()})
    return parser


@cache
def _parse(stage: StageConfig) -> tuple[Namespace, dict[str, Any]]:
    return parse(_parser(stage.base), stage.key, list(stage.args))


def parse(parser: LightningArgumentParser, where: str, args: list[str]) -> tuple[Namespace, dict[str, Any]]:
    """What the parser reads, and the same as plain settings."""
    try:
        parsed = parser.parse_args(args)
    except ArgumentError as error:  # on one line, without its account of each type that it tried
        lines = (line.strip(" -") for line in str(error).splitlines() if not any(each in line for each in _NOISE))
        raise ActrecError(f"{where}: {' '.join(lines)}") from error
    return parsed, yaml.safe_load(parser.dump(parsed, skip_unset=False))
