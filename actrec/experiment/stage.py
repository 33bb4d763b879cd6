"""One stage's settings, parsed and built by LightningCLI."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.cli import ArgsType, LightningArgumentParser, LightningCLI

from actrec.errors import ActrecError

_PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")
_NOISE = ("Does not validate", "Subtypes:", "Errors:", "NoneType", "Given value type", "NestedArg")


@dataclass(frozen=True)
class StageConfig:
    """A branch or a fusion, as the arguments of its own command line. It can be sent to another process."""

    key: str  # its place in the experiment, such as "branches.pose"
    base: type[LightningModule]
    args: tuple[str, ...]

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the defaults filled in."""
        return _parse(self).settings

    @property
    def is_distributed(self) -> bool:
        """Whether its fits run on several ranks."""
        return _is_distributed(self)

    def module(self) -> Any:
        """A fresh module."""
        return self.build(logger=False)[0]

    def build(self, **trainer_settings: Any) -> tuple[Any, Trainer]:
        """A fresh module and trainer."""
        cli = _parse(self)
        if (precision := self.settings["trainer"]["precision"]) is not None and str(precision) not in _PRECISIONS:
            raise ActrecError(f"{self.key}: precision is {precision}. Use 32-true, bf16-mixed or 16-mixed.")
        try:
            cli.config_init = cli.parser.instantiate(cli.config)
            return cli.config_init.model, cli.instantiate_trainer(**trainer_settings)
        except Exception as error:  # Lightning refuses a bad value with one of several types
            raise ActrecError(f"{self.key}: {error}") from error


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
        """Left to `StageConfig.build`, as every fold needs its own."""


@cache
def _parse(stage: StageConfig) -> _StageCLI:
    try:
        return _StageCLI(
            stage.base,
            subclass_mode_model=True,
            args=list(stage.args),
            run=False,
            seed_everything_default=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"exit_on_error": False, "allow_abbrev": False},
            trainer_defaults={
                "accelerator": "auto" if torch.cuda.is_available() else "cpu",  # Apple's GPUs lack float64
                "devices": 1,
                "check_val_every_n_epoch": 2,
                "num_sanity_val_steps": 0,
                "enable_checkpointing": False,
                "enable_progress_bar": False,
                "enable_model_summary": False,
            },
        )
    except ArgumentError as error:
        raise refusal(stage.key, error) from error


@cache
def _is_distributed(stage: StageConfig) -> bool:
    module, trainer = stage.build(logger=False)
    return bool(module.takes_steps and trainer.world_size > 1)


def refusal(where: str, error: ArgumentError) -> ActrecError:
    """The parser's message on one line, without its account of each type that it tried."""
    lines = (line.strip(" -") for line in str(error).splitlines())
    return ActrecError(f"{where}: " + " ".join(line for line in lines if not any(x in line for x in _NOISE)))
