from argparse import Namespace
from pathlib import Path

from actrec.console import say
from actrec.features.cache_space import in_use
from actrec.reporting.dashboard import Dashboard, trial
from actrec.reporting.page.report import Chapter, require_room_for_report, write_report
from actrec.reporting.results import print_results, summarise
from actrec.storage.run_files import REPORT
from actrec.runs import Run
from actrec.storage.files import write_json
from actrec.experiment.config import load_experiment
from actrec.training.engine import quieten_lightning
from actrec.experiment.runner import Prepared, prepare, train
from actrec.experiment.output import require_room, reserved
from actrec.experiment.launch import Ranks


def main(args: Namespace) -> int:
    quieten_lightning()
    experiment = load_experiment(args.experiment, args.overrides)
    run = Run(_folder(args.out, experiment.name).expanduser())
    ranks = Ranks.launch(experiment.branches.values())
    if not ranks.is_first:
        ranks.serve()
        return 0
    with reserved(run) as run_lock, in_use() as cache_lock:
        require_room(run, experiment)
        if not args.no_report:
            require_room_for_report(run.root / REPORT)
        ranks.require_shared([run_lock, cache_lock])
        _run(prepare(experiment, run, ranks), ranks, args)
    say(f"The run is in {run.root}.")
    return 0


def _run(prepared: Prepared, ranks: Ranks, args: Namespace) -> None:
    run = prepared.run
    with Dashboard(prepared) as dashboard:
        train(prepared, ranks)
        results = summarise(run)
        write_json(run.results_file, results)
        print_results(results)
        dashboard.publish_scores(results)
        try:
            _explain(run, dashboard, args)
        except Exception as error:  # hours of training are not failed by their report
            say(f"The run is finished, but its report failed: {error}. Try `actrec report {run.root}`.")


def _folder(out: Path | None, name: str) -> Path:
    """Each trial of a sweep has its own."""
    if ids := trial():
        return (out or Path("runs", f"{name}-sweep-{ids[0]}")) / ids[1]
    return out or Path("runs", name)


def _explain(run: Run, dashboard: Dashboard, args: Namespace) -> None:
    if args.no_report and not dashboard.takes_analysis:
        return
    chapter = Chapter.read(run, 0 if args.no_report else args.examples)
    if not args.no_report:
        write_report([chapter], run.root / REPORT)
        say(f"The report is in {run.root / REPORT}.")
    if dashboard.takes_analysis:
        dashboard.publish_analysis(chapter, args.wandb_frames)
