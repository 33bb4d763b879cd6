import json
from argparse import Namespace

from actrec.reporting.evaluation import evaluate, print_evaluation
from actrec.runs import Run


def main(args: Namespace) -> int:
    results = evaluate(Run.finished(args.run), args.overrides, args.fold, not args.no_axes_check, args.branches)
    if args.json:
        print(json.dumps(results))
    else:
        print_evaluation(results)
    return 0
