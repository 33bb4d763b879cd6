"""The run folder: where each thing is kept. docs/architecture.md describes the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from actrec.errors import BadFile, stored
from actrec.records import Labels
from actrec.scores import Scores
from actrec.storage.files import read_json
from actrec.storage.migrations import upgrade_manifest

FORMAT = 2
MODEL, WEIGHTS, METRICS, RECEIPT = "model.json", "weights.safetensors", "metrics.csv", "fit.json"


@dataclass(unsafe_hash=True)
class Run:
    root: Path

    def __post_init__(self) -> None:
        self.config_file = self.root / "config.yaml"
        self.manifest_file = self.root / "run.json"
        self.clips_file = self.root / "clips.json"
        self.axes_file = self.root / "axes.npz"
        self.results_file = self.root / "results.json"  # written last, so it marks the run as finished

    @classmethod
    def finished(cls, root: Path | str) -> "Run":
        run = cls(Path(root).expanduser())
        if not run.results_file.is_file():
            raise BadFile(root, "this is not a finished run", "Give the --out folder of `actrec experiment`")
        run.require_known_format(root)
        return run

    def require_known_format(self, given: Path | str) -> None:
        if self.manifest["format"] > FORMAT:
            raise BadFile(given, f"a later actrec wrote it, in format {self.manifest['format']}", "Upgrade actrec")

    def neighbours_file(self, fold: int) -> Path:
        return self.root / "folds" / str(fold) / "neighbours.npz"

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with stored(self.manifest_file):
            return upgrade_manifest(read_json(self.manifest_file))

    @property
    def labels(self) -> Labels:
        return Labels(tuple(self.manifest["classes"]), self.manifest["multilabel"])

    def stage(self, fold: int, name: str) -> Path:
        """The folder of a branch or a fusion."""
        return self.root / "folds" / str(fold) / name

    def scores(self, fold: int, name: str, split: str) -> Scores:
        """The scores on the "val" or "test" clips."""
        return Scores.load(self.stage(fold, name) / f"{split}.npz")


def main_stage(stages: Sequence[str]) -> str:
    """The stage that stands for the run. Fusions come after branches."""
    return "fusion" if "fusion" in stages else stages[-1]
