"""Logits by clip id. Every reported figure is worked out from these files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.storage.files import atomic


@dataclass(frozen=True)
class Scores:
    ids: tuple[str, ...]
    classes: tuple[str, ...]
    logits: np.ndarray  # (clips, classes); a row of NaN is an abstention

    def select(self, ids: Sequence[str]) -> "Scores":
        """The rows of these clips. A clip that was not scored abstains."""
        row = {clip: index for index, clip in enumerate(self.ids)}
        padded = np.concatenate([self.logits, np.full((1, len(self.classes)), np.nan, np.float32)])
        return Scores(tuple(ids), self.classes, padded[[row.get(clip, -1) for clip in ids]])

    @property
    def answered(self) -> np.ndarray:
        return ~np.isnan(self.logits).any(-1)

    @staticmethod
    def join(parts: Sequence["Scores"]) -> "Scores":
        ids = tuple(clip for part in parts for clip in part.ids)
        return Scores(ids, parts[0].classes, np.concatenate([part.logits for part in parts]))

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, ids=np.array(self.ids, str), classes=self.classes, logits=self.logits)

    @staticmethod
    def load(path: Path) -> "Scores":
        with np.load(path) as file:
            return Scores(tuple(file["ids"].tolist()), tuple(file["classes"].tolist()), file["logits"])


def stack(branches: Sequence[Scores]) -> tuple[tuple[str, ...], np.ndarray]:
    """The clips that any of the branches scored, and their (clips, branches, classes) logits."""
    ids = tuple(sorted({clip for each in branches for clip in each.ids}))
    return ids, np.stack([each.select(ids).logits for each in branches], 1)
