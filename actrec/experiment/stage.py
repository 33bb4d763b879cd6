"""One stage's settings, parsed and built by LightningCLI."""

from dataclasses import dataclass
from functools import cache
from types import MethodType
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError
from pytorch_lightning import Trainer
from pytorch_lightning.cli import ArgsType, LightningArgumentParser, LightningCLI, instantiate_class

from actrec.errors import ActrecError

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
        return _parse(self).settings

    @property
    def is_distributed(self) -> bool:
        """Whether its fits run on several ranks."""
        return _is_distributed(self)

    def specs(self, name: str) -> list[dict[str, Any]]:
        """The trainer's "callbacks" or "logger", each with its `class_path` and `init_args`."""
        given = self.settings["trainer"][name]
        return [each for each in (given if isinstance(given, list) else [given]) if isinstance(each, dict)]

    @property
    def watches_validation(self) -> bool:
        """Whether a callback stops a fit, or picks its checkpoint, by a validation score."""
        return any(map(on_validation, self.specs("callbacks")))

    def module(self) -> Any:
        """A fresh module. `optimizer` and `lr_scheduler` replace its own, as they do in any LightningCLI."""
        module = self._instantiate("model", self.settings["model"])
        optimizer, scheduler = self.settings.get("optimizer"), self.settings.get("lr_scheduler")

        def configure_optimizers(self: Any) -> Any:
            made = instantiate_class(self.parameters(), optimizer) if optimizer else self.make_optimizer()
            return LightningCLI.configure_optimizers(self, made, scheduler and instantiate_class(made, scheduler))

        if (optimizer or scheduler) and hasattr(module, "make_optimizer"):
            module.configure_optimizers = MethodType(configure_optimizers, module)
        return module

    def trainer_arguments(self, **changed: Any) -> dict[str, Any]:
        """Fresh arguments for `Trainer`, with these settings changed."""
        return vars(self._instantiate("trainer", self.settings["trainer"] | changed))

    def trainer(self, **arguments: Any) -> Trainer:
        if (precision := self.settings["trainer"]["precision"]) is not None and str(precision) not in _PRECISIONS:
            raise ActrecError(f"{self.key}: precision is {precision}. Use 32-true, bf16-mixed or 16-mixed.")
        try:
            return Trainer(**arguments)
        except Exception as error:  # Lightning refuses a bad value with one of several types
            raise ActrecError(f"{self.key}: {error}") from error

    def bare_trainer(self) -> Trainer:
        """With the devices, and with no callback or logger."""
        return self.trainer(**self.trainer_arguments(logger=False, callbacks=None))

    def _instantiate(self, section: str, settings: dict[str, Any]) -> Any:
        try:
            return _section_parser(section, self.base).instantiate(_parsed(section, self.base, yaml.dump(settings)))[
                section
            ]
        except Exception as error:  # each class refuses a bad value in its own way
            raise ActrecError(f"{self.key}: {error}") from error


def on_validation(spec: dict[str, Any] | None) -> bool:
    """Whether a callback or a scheduler monitors a validation score."""
    return str((spec or {}).get("init_args", {}).get("monitor")).startswith("val/")


class _StageCLI(LightningCLI):
    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})
        parser.add_lightning_class_args(self._model_class, "model", subclass_mode=True)
        parser.add_argument("--data.batch_size", type=int | None)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        self.config = parser.parse_args(args)  # type: ignore[arg-type]
        self.settings = yaml.safe_load(parser.dump(self.config, skip_unset=False))
        del self.settings["seed_everything"]

    def instantiate_classes(self) -> None:
        """Left to `StageConfig`, as every fit needs its own."""


@cache
def _section_parser(section: str, base: Any) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_lightning_class_args(base if section == "model" else Trainer, section, subclass_mode=section == "model")
    return parser


@cache
def _parsed(section: str, base: Any, settings: str) -> Any:
    return _section_parser(section, base).parse_object({section: yaml.safe_load(settings)})


@cache
def _parse(stage: StageConfig) -> _StageCLI:
    words = " ".join(stage.args)
    watched = any(word in words for word in ("callbacks", "enable_checkpointing", "lr_scheduler"))
    try:
        return _StageCLI(
            stage.base,
            subclass_mode_model=True,
            args=list(stage.args),
            run=False,
            seed_everything_default=False,
            save_config_callback=None,
            load_from_checkpoint_support=False,
            parser_kwargs={"exit_on_error": False, "allow_abbrev": False},
            trainer_defaults={
                "accelerator": "auto" if torch.cuda.is_available() else "cpu",  # Apple's GPUs lack float64
                "devices": 1,
                "check_val_every_n_epoch": 1 if watched else 2,
                "num_sanity_val_steps": 0,
                "enable_model_summary": False,
            },
        )
    except ArgumentError as error:
        raise refusal(stage.key, error) from error


@cache
def _is_distributed(stage: StageConfig) -> bool:
    return not stage.module().closed_form and stage.bare_trainer().world_size > 1


def refusal(where: str, error: ArgumentError) -> ActrecError:
    """The parser's message on one line, without its account of each type that it tried."""
    lines = (line.strip(" -") for line in str(error).splitlines())
    return ActrecError(f"{where}: " + " ".join(line for line in lines if not any(x in line for x in _NOISE)))
