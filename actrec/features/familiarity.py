"""How far a clip lies from the training clips. Probabilities cannot tell, as they add up to 1 for any input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.storage.arrays import load_arrays, save_arrays

# A distance of 1 is this quantile of the held-out training clips', times a margin: the scales were fitted to those.
_QUANTILE, _MARGIN = 0.95, 1.2
_LEAST_SPREAD = 0.1  # the share of a feature's variance over all clips that counts as variance within a class


@dataclass(frozen=True)
class Neighbours:
    """The profiles (see `Extractor.profile`) of some training clips, for one branch."""

    centre: np.ndarray  # (features,)
    scale: np.ndarray  # (features,)
    profiles: np.ndarray  # (examples, features), centred and scaled
    targets: np.ndarray  # (examples, classes) bool
    limit: np.ndarray  # (), the raw distance that counts as 1
    power: np.ndarray  # (), the share of held-out clips that lie beyond the quantile without their own class

    @classmethod
    def fit(cls, profiles: Sequence[list[np.ndarray]], targets: np.ndarray, groups: np.ndarray) -> "Neighbours | None":
        """None if no class has clips in two groups, which the limit is measured between."""
        targets = targets[:, targets.any(0)] > 0
        same_class, other_group = targets @ targets.T, groups[:, None] != groups
        if not (validated := (same_class & other_group).any(1)).any():
            return None
        values = np.stack([np.concatenate(parts) for parts in profiles])
        kinds = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        means = np.stack([values[kinds == kind].mean(0) for kind in range(kinds.max() + 1)])
        variance = (1 - _LEAST_SPREAD) * (values - means[kinds]).var(0) + _LEAST_SPREAD * values.var(0)
        # A part's weight goes as the root of its size, so that the many distances do not drown the few speeds.
        weights = np.concatenate([np.full(len(part), max(len(part), 1) ** -0.25) for part in profiles[0]])
        centre, scale = values.mean(0), (weights / np.sqrt(variance + 1e-6)).astype(np.float32)
        scaled = ((values - centre) * scale).astype(np.float16)
        squares = _squared_distances(scaled[validated], scaled)
        known, unknown = (
            _distance(np.where(visible[validated], squares, np.inf), targets)
            for visible in (other_group, other_group & ~same_class)
        )
        usual = np.quantile(known, _QUANTILE)
        return cls(centre, scale, scaled, targets, _MARGIN * usual, np.mean(unknown > usual))

    def distance(self, profile: list[np.ndarray]) -> float:
        scaled = (np.concatenate(profile) - self.centre) * self.scale
        return float(_distance(_squared_distances(scaled[None], self.profiles), self.targets)[0] / self.limit)


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    some, others = some.astype(np.float32), others.astype(np.float32)
    return (np.square(some).sum(1)[:, None] + np.square(others).sum(1) - 2 * some @ others.T).clip(min=1e-6)


def _distance(squares: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """From (clips, examples) squared distances: that of the nearest example, over the root of the median class's.

    A noisy clip lies further from every class, and an unknown action only from the nearest.
    """
    by_class = np.ma.masked_invalid(np.stack([squares[:, members].min(1) for members in targets.T], 1))
    return np.sqrt(squares.min(1) / np.sqrt(np.ma.median(by_class, 1).filled(1)))


def save_neighbours(path: Path, branches: Mapping[str, Neighbours]) -> None:
    save_arrays(path, {name: vars(each) for name, each in branches.items()})


def load_neighbours(path: Path) -> dict[str, Neighbours]:
    """By branch, the one that tells unknown actions best first."""
    branches = {name: Neighbours(**arrays) for name, arrays in load_arrays(path).items()}
    return dict(sorted(branches.items(), key=lambda item: -item[1].power))
