"""What a run's models say of one clip or window."""

from dataclasses import dataclass

import numpy as np

from actrec.records import Labels

BACKGROUND = "background"  # a class of this name, in any case, is no action


@dataclass(frozen=True)
class Probabilities:
    fused: np.ndarray | None  # (classes,); None if no branch answered
    branches: dict[str, np.ndarray]  # of the branches that answered
    distance: float | None = None  # from the training clips: see `actrec.features.familiarity`

    @staticmethod
    def from_rows(rows: np.ndarray, branches: tuple[str, ...]) -> "Probabilities":
        """Read (1 + branches, classes): the fusion's row and then each branch's, NaN for no answer."""
        fused, *each = (None if np.isnan(row).any() else row for row in rows)
        return Probabilities(fused, {name: row for name, row in zip(branches, each, strict=True) if row is not None})

    @property
    def unfamiliar(self) -> bool | None:
        return None if self.distance is None else self.distance > 1


def actions(labels: Labels) -> np.ndarray:
    return np.array([name.strip().casefold() != BACKGROUND for name in labels.names])
