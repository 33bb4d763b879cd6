"""A branch that is fitted in closed form or by its own solver."""

from dataclasses import dataclass
from typing import ClassVar

from actrec.branches.base import Branch


@dataclass(kw_only=True, eq=False)
class Stepless(Branch):
    """Takes no gradient steps: `calibrate` and `fit_head` do all the work."""

    takes_steps: ClassVar[bool] = False

    def configure_optimizers(self) -> None:
        return None

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.trainer.fit_loop.max_epochs = self.trainer.num_sanity_val_steps = 0
