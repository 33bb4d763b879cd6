import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from actrec.console import say
from actrec.errors import BadFile
from actrec.inference.inputs import find_clips
from actrec.inference.people import clip_of_each_person
from actrec.inference.predictor import Prediction
from actrec.inference.probabilities import Probabilities
from actrec.inference.recognizer import Recognizer
from actrec.inference.render import render_clip
from actrec.storage.files import require_writable
from actrec.storage.outputs import free_names

_TOP = 3


def main(args: Namespace) -> int:
    if args.render:
        require_writable(args.render / "clip.mp4")
    recognizer = Recognizer.load(args.run, args.fold, args.estimate_joints, not args.no_axes_check, args.branches)
    skeletons = not recognizer.source.estimator
    paths = [path for given in args.paths for path in find_clips(given.expanduser(), skeletons)]
    taken, status = {str(path.resolve()).casefold() for path in paths}, 0
    for path in paths:
        try:
            _predict(recognizer, path, args, args.render and _free_name(args.render, path, taken))
        except BadFile as problem:
            say(f"error: {problem}")
            status = 1
    return status


def _predict(recognizer: Recognizer, path: Path, args: Namespace, movie: Path | None) -> None:
    if args.per_person:
        clip, clips = clip_of_each_person(recognizer, path, args.people)
    else:
        clips = [clip := recognizer.open(path)]
    subjects = []
    for number, own in enumerate(clips):
        prediction = recognizer.name(str(path), recognizer.classify(own))
        person = number if args.per_person else None
        _print(prediction, person, args)
        mark = " (unfamiliar)" * bool(prediction.unfamiliar)
        subjects.append((person, own, {label + mark: prediction.scores[label] for label in prediction.labels}))
    if not clips:
        _print(recognizer.name(str(path), Probabilities(None, {})), None, args)
    if movie:
        render_clip(recognizer, clip, subjects, movie)


def _free_name(folder: Path, clip: Path, taken: set[str]) -> Path:
    """No render replaces a file of the user's, an input, or the render of another clip of the same name."""
    stem = clip.resolve().name if clip.is_dir() else clip.stem
    path = next(name for name in free_names(folder / f"{stem}.mp4") if str(name.resolve()).casefold() not in taken)
    taken.add(str(path.resolve()).casefold())
    return path


def _print(prediction: Prediction, person: int | None, args: Namespace) -> None:
    record = asdict(prediction) | ({"person": person} if args.per_person else {})
    print(json.dumps(record) if args.json else _describe(prediction, person), flush=True)


def _describe(prediction: Prediction, person: int | None) -> str:
    top = list(prediction.scores.items())[: max(_TOP, len(prediction.labels))]
    classes = ", ".join(f"{name} {score:.0%}" for name, score in top) or "no answer, as no person was found"
    if prediction.unfamiliar:
        classes = f"unfamiliar, as it is unlike the training clips. The nearest guess: {classes}"
    votes = ", ".join(f"{branch}: {label or 'abstains'}" for branch, label in prediction.votes.items())
    return f"{prediction.path}{'' if person is None else f', person {person}'}: {classes}\n  {votes}"
