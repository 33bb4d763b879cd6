import json
from argparse import Namespace

from actrec.experiment.config import load_experiment
from actrec.reporting.inspection import inspect_data, print_inspection
from actrec.training.module import quieten_lightning


def main(args: Namespace) -> int:
    quieten_lightning()
    found = inspect_data(load_experiment(args.experiment, args.overrides).data)
    if args.json:
        print(json.dumps(found))
    else:
        print_inspection(found)
    return 0
