"""Weights & Biases: one group for the experiment, and a run for each branch and fusion.

Fits run in other processes and write CSV files. This process follows those files and passes their rows
on, so nothing that happens to the network can reach the training.
"""

import csv
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any, Self

import wandb

from actrec.runs import METRICS
from actrec.storage import digest
from actrec.training.experiment import Prepared
from actrec.training.fit import Fit

_POLL_SECONDS = 5


class Dashboard:
    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self.runs: dict[str, Any] = {}
        self.sent: Counter[Path] = Counter()
        self.stop = threading.Event()
        self.follower = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        manifest = self.prepared.run.manifest
        online = "WANDB_MODE" in os.environ or wandb.login(prompt=False, verify=False)
        for stage in [*manifest["branches"], *manifest["fusions"]]:
            self.runs[stage] = self._start(stage, None if online else "offline")
        self.follower.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._drain()
        for run in self.runs.values():
            run.finish(exit_code=int(error is not None))

    def publish(self, results: dict[str, Any]) -> None:
        self._drain()
        for stage, run in self.runs.items():
            run.summary[f"test/{results['metric']}"] = results["scores"][stage]
            run.summary[f"val/{results['metric']}"] = results["validation"][stage]

    def _start(self, stage: str, mode: Any) -> Any:
        experiment, root = self.prepared.experiment, self.prepared.run.root
        own = (experiment.branches | experiment.fusions)[stage].settings
        name = digest(str(root.absolute()), [fit.key for fit in self.prepared.fits])[:8]
        return wandb.init(
            project=os.environ.get("WANDB_PROJECT", "actrec"),
            group=f"{experiment.name}-{name}",
            name=stage,
            job_type="branch" if stage in experiment.branches else "fusion",
            config=own | {"data": experiment.settings["data"], "seed_everything": experiment.seed},
            dir=root,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, x_save_requirements=False),
        )

    def _follow(self) -> None:
        while not self.stop.wait(_POLL_SECONDS):
            self._relay()

    def _drain(self) -> None:
        if not self.stop.is_set():
            self.stop.set()
            self.follower.join()
            self._relay()

    def _relay(self) -> None:
        for fit in self.prepared.pending:
            for row in _rows(fit.folder / METRICS)[self.sent[fit.folder] :]:
                self._log(fit, row)
                self.sent[fit.folder] += 1

    def _log(self, fit: Fit, row: dict[str, str]) -> None:
        prefix = f"fold{fit.fold}/{fit.title}"
        if not self.sent[fit.folder]:
            self.runs[fit.branch].define_metric(f"{prefix}/*", step_metric=f"{prefix}/epoch")
        self.runs[fit.branch].log({f"{prefix}/{key}": float(value) for key, value in row.items() if value})


def _rows(path: Path) -> list[dict[str, str]]:
    text = path.read_text() if path.is_file() else ""
    return list(csv.DictReader(text[: text.rfind("\n") + 1].splitlines()))  # the last line may be half written
