import json
from argparse import Namespace
from dataclasses import asdict

from actrec.console import say
from actrec.errors import BadFile
from actrec.inference.inputs import find_clips
from actrec.inference.recognizer import Prediction, Recognizer

_TOP = 3


def main(args: Namespace) -> int:
    recognizer = Recognizer.load(args.run, args.fold, args.estimate_joints)
    status = 0
    for given in args.paths:
        for path in find_clips(given.expanduser(), skeletons=not recognizer.source.estimator):
            try:
                prediction = recognizer.predict(path)
            except BadFile as problem:
                say(f"error: {problem}")
                status = 1
            else:
                print(json.dumps(asdict(prediction)) if args.json else _describe(prediction), flush=True)
    return status


def _describe(prediction: Prediction) -> str:
    top = list(prediction.scores.items())[: max(_TOP, len(prediction.labels))]
    classes = ", ".join(f"{name} {score:.0%}" for name, score in top) or "no answer, as no person was found"
    votes = ", ".join(f"{branch}: {label or 'abstains'}" for branch, label in prediction.votes.items())
    return f"{prediction.path}: {classes}\n  {votes}"
