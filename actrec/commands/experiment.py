from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from actrec.console import say
from actrec.errors import ActrecError, require_within
from actrec.experiment.config import load_experiment
from actrec.experiment.launch import launch
from actrec.experiment.options import print_help
from actrec.experiment.output import require_room, reserved
from actrec.experiment.recipe import as_yaml
from actrec.experiment.runner import Plan, fit_branches, fit_fusions, make_plan, open_run, with_seed
from actrec.features.cache_space import in_use
from actrec.inference.cost import MOST_CLIPS, measure_cost
from actrec.inference.recognizer import Recognizer
from actrec.records import Recording
from actrec.reporting.dashboard import Dashboard, trial
from actrec.reporting.page.report import Chapter, require_room_for_report, write_report
from actrec.reporting.results import print_results, summarise
from actrec.reporting.seeds import average, seed_run
from actrec.runs import Run
from actrec.storage.files import write_json
from actrec.storage.run_files import REPORT
from actrec.training.extraction import Strategy, require_shared
from actrec.training.module import quieten_lightning


def main(args: Namespace) -> int:
    quieten_lightning()
    if args.help_on:
        print_help(args.experiment, args.overrides, *args.help_on)
        return 0
    seeds = _seeds(args)
    experiment = load_experiment(args.experiment, [*args.overrides, *(f"--seed_everything={n}" for n in seeds[:1])])
    if args.print_config:
        branches = experiment.settings["branches"] | dict.fromkeys(experiment.left_out)
        print(as_yaml(experiment.settings | {"branches": branches}), end="")
        return 0
    run = Run(_folder(args.out, experiment.name).expanduser())
    trying = any(stage.settings["trainer"]["fast_dev_run"] for stage in experiment.branches.values())
    with launch(experiment.branches.values()) as strategy, ExitStack() as held:
        others = {seed: seed_run(run, seed) for seed in seeds[1:]}
        locks = [held.enter_context(in_use())]
        if strategy.is_global_zero and not trying:
            locks.append(held.enter_context(reserved(run)).absolute())
            require_room(run, experiment)
            if not args.no_report:
                require_room_for_report(run.root / REPORT)
        require_shared(strategy.broadcast(locks))
        plan = make_plan(experiment, run, strategy)
        if trying:
            _try(plan, strategy)
        else:
            _run([plan, *(with_seed(plan, seed, each) for seed, each in others.items())], strategy, args)
    return 0


def _seeds(args: Namespace) -> list[int]:
    seeds = args.seeds or []
    if len(set(seeds)) < len(seeds) or (seeds and any(each.startswith("--seed_every") for each in args.overrides)):
        raise ActrecError("A seed is given twice. Give --seeds different numbers, and no --seed_everything beside it.")
    for seed in seeds:
        require_within("A seed", seed, 0, 2**32 - 1)
    return seeds


def _try(plan: Plan, strategy: Strategy) -> None:
    firsts = {fit.branch: fit for fit in reversed(plan.fits) if fit.stage.settings["trainer"]["fast_dev_run"]}
    fit_branches([plan], [fit for fit in reversed(firsts.values()) if fit.train_clips], strategy, lambda _: [])
    say(f"fast_dev_run: {', '.join(reversed(firsts))} ran through. Nothing was scored, and no run was written.")


def _run(plans: list[Plan], strategy: Strategy, args: Namespace) -> None:
    """A plan for each seed. The first one's run holds the others', and is finished last."""
    run, first, fits = plans[0].run, strategy.is_global_zero, [fit for plan in plans for fit in plan.fits]
    with ExitStack() as held:
        undone = []
        for plan in plans if first else ():
            if plan.run is not run:
                held.enter_context(reserved(plan.run))
                require_room(plan.run, plan.experiment)
            undone += open_run(plan)
        folders = strategy.broadcast({fit.folder for fit in undone})
        pending = [fit for fit in fits if fit.folder in folders]
        if not first:
            fit_branches(plans, pending, strategy, lambda _: [])
            return
        dashboard = held.enter_context(Dashboard(plans[0]))
        boards = {plan.experiment.seed: held.enter_context(Dashboard(plan, dashboard)) for plan in plans[1:]}
        fit_branches(plans, pending, strategy, lambda fit: boards.get(fit.seed, dashboard).loggers(fit))
        for plan in plans:
            fit_fusions(plan)
        cost = _cost(plans[0])
        each = {plan.experiment.seed: summarise(plan.run, cost) for plan in plans}
        for seed, board in boards.items():
            write_json(board.run.results_file, each[seed])
            board.publish_scores(each[seed])
        write_json(run.results_file, results := average(each))
        print_results(results, plans[0].extractors)
        dashboard.publish_scores(results)
        try:
            _explain(run, dashboard, args)
        except Exception as error:  # hours of training are not failed by their report
            say(f"The run is finished, but its report failed: {error}. Try `actrec report {run.root}`.")
    say(f"The run is in {run.root}.")


def _cost(plan: Plan) -> dict[str, Any] | None:
    try:
        return measure_cost(Recognizer(plan.run), _typical_clips(plan))
    except Exception as error:  # hours of training are not failed by a clip that has since been moved
        say(f"The cost of a prediction was not measured: {error}")
        return None


def _typical_clips(plan: Plan) -> list[Recording]:
    """A fixed random choice among the half whose length is nearest the median."""
    prepared = plan.experiment.data.prepared
    metadata, median = prepared.catalog.metadata, prepared.durations["clip_seconds"]
    clips = sorted(prepared.catalog.recordings, key=lambda each: abs(metadata[each.id].seconds - median))
    half = clips[: -(-len(clips) // 2)]
    return Random(0).sample(half, min(len(half), MOST_CLIPS))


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
