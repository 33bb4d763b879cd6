"""Weights & Biases: one group for the experiment, and a run for each branch and fusion."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any, Self

import wandb
from pytorch_lightning.loggers import Logger, WandbLogger

from actrec.console import say
from actrec.errors import ActrecError
from actrec.experiment.fit import Fit
from actrec.experiment.runner import Plan
from actrec.reporting.curves import mean_curve, read_curves, read_rows
from actrec.reporting.page.findings import clip_sheet
from actrec.reporting.page.report import Chapter
from actrec.reporting.sheets import Sheet
from actrec.runs import main_stage
from actrec.storage.files import digest, read_json, write_json

_DEFAULTS = {"project": "actrec", "init_timeout": 15, "finish_timeout": 60}  # unless $WANDB_<NAME> is set
_SETTINGS: dict[str, Any] = {
    "reinit": "create_new",
    "resume": "allow",
    "silent": True,
    "finish_timeout_raises": True,
    # Nothing is sent but what is logged here. The monitor of the machine would also poll it once for each run.
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_save_requirements": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
}


def trial() -> tuple[str, str] | None:
    """The ids of the sweep and of its run, if `wandb agent` started this process."""
    sweep, run = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    return (sweep, run) if sweep and run else None


class FitLogger(WandbLogger):
    """Logs one fit to its branch's run, from any process. Nothing that happens to W&B reaches the training."""

    LOGGER_JOIN_CHAR = "/"

    def __init__(self, run: wandb.Run, prefix: str, sent: Sequence[dict[str, float]]) -> None:
        """`sent` holds the rows that an interrupted attempt logged. The epochs since its checkpoint come again."""
        super().__init__(experiment=run, prefix=prefix)
        self.sent, self.service = {(row["epoch"], name) for row in sent for name in row}, os.environ["WANDB_SERVICE"]

    def __getstate__(self) -> dict[str, Any]:
        """A run attaches itself once unpickled. `WandbLogger` would take the one that the worker last attached to."""
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if os.environ.get("WANDB_SERVICE") != self.service:  # the worker is older than the service
            with suppress(Exception):
                wandb.teardown()
            os.environ["WANDB_SERVICE"] = self.service

    @property
    def version(self) -> None:
        """The run's id would cost a connection, which may fail."""

    def log_hyperparams(self, params: Any) -> None:
        """The run has the whole config."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {**metrics, "epoch": metrics["epoch"] + 1} if "epoch" in metrics else metrics
        with suppress(Exception):
            if not all((row.get("epoch"), name) in self.sent for name in row):
                super().log_metrics(row)

    def finalize(self, status: str) -> None:
        with suppress(Exception):
            self.experiment.summary.keys()  # its answer comes after all rows, so none is on its way when the run ends
        if wandb.run is self.experiment:  # a later logger of the user's would take it for its own
            wandb.run = None


class Dashboard:
    """A sweep takes each run for a trial, so in a trial all stages share one run. It is told no test score."""

    def __init__(self, plan: Plan, first: "Dashboard | None" = None) -> None:
        """A further seed's runs join the group of the `first` seed's, and must end before those."""
        if trial() and not any(fit.split.val for fit in plan.fits):
            raise ActrecError("A sweep compares validation scores, and no clip is held out. Set --data.val_rounds=1.")
        self.plan, self.run, self.trial, self.first = plan, plan.run, trial(), first
        self.runs: dict[str, wandb.Run] = {}
        self.failed, self.group = False, ""

    def __enter__(self) -> Self:
        with self._harmless():
            if (self.first.runs and not self.trial) if self.first else wandb.setup().settings.mode != "disabled":
                self._open()
        return self

    def loggers(self, fit: Fit, from_start: bool = False) -> list[Logger]:
        with self._harmless():
            if run := self.runs.get(fit.branch):
                prefix = f"{self._prefix(fit.branch)}fold{fit.fold}.{fit.title}".removesuffix(".final")
                # Each row has its epoch. W&B would look for it under a key split at the dot, and add a 0.
                run.define_metric(f"{prefix}/*", step_metric=f"{prefix}/epoch", step_sync=False)
                return [FitLogger(run, prefix, [] if from_start else read_rows(fit.folder))]
        return []

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        runs, folder = set(self.runs.values()), self.run.root / "wandb"
        with self._harmless(), ThreadPoolExecutor(max(len(runs), 1)) as pool:  # a lost network is waited for once
            offline = any(run.offline for run in runs)
            try:
                list(pool.map(lambda run: run.finish(int(error is not None)), runs))
            except TimeoutError:
                say(f"W&B has not taken everything. Send the rest with `wandb sync --include-online {folder}`.")
            if offline:
                say(f"The W&B runs are offline. To see them there, log in and run `wandb sync {folder}`.")
        if not self.first:
            with self._harmless(), suppress(SystemExit):  # it exits if W&B's service has crashed
                wandb.teardown()

    def publish_scores(self, results: dict[str, Any]) -> None:
        """Each run gets its own seed's scores, and the first seed's runs also the mean and the spread."""
        metric, own = results["metric"], results | next(iter(results.get("seeds", {}).values()), {})
        with self._harmless():
            for stage, run in self.runs.items():
                prefix = self._prefix(stage)
                for name, curves in read_curves(self.run, stage).items():
                    run.define_metric(f"{prefix}mean/{name}", step_metric=f"{prefix}mean/epoch")
                    for epoch, value in mean_curve(curves).items():
                        run.log({f"{prefix}mean/epoch": epoch, f"{prefix}mean/{name}": value})
                final = {f"val/{metric}": own["validation"][stage], "seconds": results["seconds"].get(stage)}
                if not self.trial:
                    final |= {f"test/{metric}": own["scores"][stage], "test/coverage": results["coverage"][stage]}
                if not self.trial and "seeds" in results:
                    final |= {f"seeds/{metric}": results["scores"][stage], "seeds/sd": results["scores_sd"][stage]}
                run.log({prefix + name: value for name, value in final.items() if value is not None})
            if self.trial and self.runs:
                main = main_stage(list(self.runs))
                self.runs[main].log({"val/score": results["validation"][main]})

    @property
    def takes_analysis(self) -> bool:
        return bool(self.runs) and not self.trial

    def publish_analysis(self, chapter: Chapter, frames: bool) -> None:
        analysis, sheets = chapter.analysis, chapter.sheets
        with self._harmless():
            tables = {name: sheet for name, sheet in sheets.items() if name != "confusion"}
            logged: dict[str, Any] = {f"tables/{name}": _table(sheet) for name, sheet in tables.items()}
            logged["tables/clips"] = _table(clip_sheet(analysis))
            stage, metric, *_ = sheets["scores"].header
            logged["charts/branches"] = wandb.plot.bar(_table(sheets["scores"]), stage, metric, title="Test scores, %")
            logged["charts/confusion"] = _confusion(sheets["confusion"])
            strips = [each for each in chapter.examples if frames and each.strip]
            if strips:
                logged["examples"] = [wandb.Image(str(each.strip), caption=analysis.ids[each.row]) for each in strips]
            self.runs[analysis.main].log(logged)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the experiment matters more than its dashboard
            if not self.failed:
                say(f"W&B failed, and the experiment goes on: {error!r}")
            self.failed = True

    def _open(self) -> None:
        self.group, resumed = self._identify()
        if self.first:
            self.runs = self._start_all("offline" if any(run.offline for run in self.first.runs.values()) else "online")
        elif wandb.setup().settings.mode != "offline" and wandb.login(prompt=False, verify=False):
            try:
                self.runs = self._start_all("online")
            except wandb.Error as error:
                say(f"W&B cannot be reached, so its runs are kept offline: {error}")
                wandb.teardown()  # its service still holds the runs' ids
        self.runs = self.runs or self._start_all("offline")
        for fit in [] if resumed else self.plan.fits:  # those that are kept from another experiment have rows
            for logger, row in product(self.loggers(fit, from_start=True), read_rows(fit.folder)):
                logger.log_metrics(row | {"epoch": row["epoch"] - 1})

    def _start_all(self, mode: str) -> dict[str, wandb.Run]:
        experiment, manifest = self.plan.experiment, self.run.manifest
        stages = [*manifest["branches"], *manifest["fusions"]]
        defaults = {name: value for name, value in _DEFAULTS.items() if f"WANDB_{name.upper()}" not in os.environ}
        settings = _SETTINGS | defaults | {"mode": mode, "root_dir": str(self.run.root)}
        if self.trial:
            return dict.fromkeys(stages, wandb.init(job_type="trial", config=experiment.settings, settings=settings))
        return {
            stage: wandb.init(
                id=digest(self.group, name := f"{stage}-seed{experiment.seed}" if self.first else stage)[:12],
                name=name,
                group=self.group,
                job_type="branch" if stage in experiment.branches else "fusion",
                config=(experiment.branches | experiment.fusions)[stage].settings | experiment.settings,
                settings=settings,
            )
            for stage in stages
        }

    def _identify(self) -> tuple[str, bool]:
        """The group, and whether an interrupted attempt at the same fits began it."""
        file, experiment = self.run.root / "wandb.json", self.plan.experiment
        plan = digest([fit.key for fit in self.plan.fits])
        shared = self.first and self.first.group
        if file.is_file() and (earlier := read_json(file))["plan"] == plan and shared in (None, earlier["group"]):
            return earlier["group"], True
        write_json(file, {"plan": plan, "group": (group := shared or f"{experiment.name}-{uuid.uuid4().hex[:8]}")})
        return group, False

    def _prefix(self, stage: str) -> str:
        return f"{stage}/" if self.trial else ""


def _table(sheet: Sheet) -> wandb.Table:
    wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS  # or it would keep only 10,000 clips
    return wandb.Table(list(sheet.header), [list(row) for row in sheet.rows])


def _confusion(sheet: Sheet) -> Any:
    """W&B's own chart, from the counts."""
    cells = [[row[0], top, count] for row in sheet.rows for top, count in zip(sheet.header[1:], row[1:], strict=True)]
    columns = ["Actual", "Predicted", "nPredictions"]
    fields = {name: name for name in columns}
    return wandb.plot_table("wandb/confusion_matrix/v1", _table(Sheet(columns, cells)), fields, {"title": "Confusion"})
