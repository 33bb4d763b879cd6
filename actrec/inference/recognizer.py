"""Naming the action in a clip, with a finished run."""

from collections.abc import Sequence
from pathlib import Path

import torch

from actrec.features.device import TorchBackend
from actrec.features.familiarity import load_neighbours
from actrec.inference.checkpoints import UnpackedRun
from actrec.inference.ensemble import Ensemble
from actrec.inference.predictor import Predictor, restored
from actrec.pose.axes import Axes
from actrec.runs import Run
from actrec.storage.specs import from_spec


class Recognizer(Predictor):
    ensemble: Ensemble

    def __init__(
        self,
        run: Run,
        fold: int | None = None,
        estimate_joints: bool = False,
        check_axes: bool = True,
        branches: Sequence[str] = (),
    ) -> None:
        self.run, self.labels, self.estimate_joints = run, run.labels, estimate_joints
        self.ensemble = Ensemble(run, fold, branches)
        self.folds = range(len(self.ensemble.models)) if fold is None else [fold]
        self.extractors = {name: from_spec(run.manifest["branches"][name]) for name in self.ensemble.branches}
        self.source = restored(from_spec(run.manifest["joints"]), run.root)
        self.clip_seconds, self.long_seconds = run.manifest["clip_seconds"], run.manifest["long_seconds"]
        has_references = run.manifest["format"] > 1
        self.neighbours = [load_neighbours(run.neighbours_file(k)) for k in self.folds if has_references]
        self.axes = Axes.load(run.axes_file) if has_references and check_axes else Axes({})
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.backend = TorchBackend(self.device)

    @classmethod
    def load(
        cls,
        run: Path | str,
        fold: int | None = None,
        estimate_joints: bool = False,
        check_axes: bool = True,
        branches: Sequence[str] = (),
    ) -> "Recognizer":
        """Open a finished run, or a branch's Lightning checkpoint.

        Args:
            run: The run's folder, or the .ckpt file.
            fold: Use one fold's model, counted from 0. None: the mean of all folds.
            estimate_joints: Let a model that learnt from skeleton files take joints estimated from a video.
            check_axes: Refuse a skeleton file that seems to have other axes than the training files.
            branches: Use only these, with their fusion fitted again from the saved validation scores.
        """
        path = Path(run).expanduser()
        opened = UnpackedRun(path) if path.suffix == ".ckpt" and not path.is_dir() else Run.finished(run)
        return cls(opened, fold, estimate_joints, check_axes, branches)
