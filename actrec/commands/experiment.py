from argparse import Namespace
from pathlib import Path

from actrec.console import say
from actrec.reporting.dashboard import Dashboard
from actrec.reporting.results import print_results, summarise
from actrec.runs import Run
from actrec.storage import write_json
from actrec.training.config import load_experiment
from actrec.training.experiment import prepare, train
from actrec.training.fit import quieten_lightning


def main(args: Namespace) -> int:
    quieten_lightning()
    experiment = load_experiment(args.experiment, args.overrides)
    run = Run((args.out or Path("runs", experiment.name)).expanduser())
    prepared = prepare(experiment, run)
    with Dashboard(prepared) as dashboard:
        train(prepared)
        results = summarise(run)
        write_json(run.results_file, results)
        print_results(results)
        dashboard.publish(results)
    say(f"The run is in {run.root}.")
    return 0
