from argparse import Namespace
from collections import defaultdict

import numpy as np

from actrec.branches.video.features import VideoFeatures
from actrec.branches.video.module import VideoModel
from actrec.branches.video.network import VideoHead
from actrec.branches.video.text import class_vectors, words
from actrec.console import say
from actrec.errors import ActrecError, require_within
from actrec.experiment.config import load_experiment
from actrec.experiment.output import prepare_output, reserved
from actrec.experiment.recipe import write_config
from actrec.features.backbones.pinning import pinned
from actrec.features.backbones.video_encoders import reads_text
from actrec.features.clip import JointSource
from actrec.features.familiarity import save_neighbours
from actrec.inference.timeline import WINDOWS
from actrec.layers.sampling import Windows
from actrec.layers.saving import save_net
from actrec.pose.axes import Axes
from actrec.pose.blazepose import BlazePose
from actrec.records import Fold
from actrec.runs import FORMAT, Run
from actrec.scores import Scores
from actrec.storage.files import write_json
from actrec.storage.specs import to_spec
from actrec.training.prepared import LONG

_NAME, _BRANCH = "zero-shot", "video"
_MOST_TEXTS = 10_000


def main(args: Namespace) -> int:
    classes = _classes(args.classes)
    require_within("--seconds", args.seconds, *WINDOWS)
    with reserved(run := Run(args.out)):
        model = VideoModel(**{"backbone": args.backbone} if args.backbone else {})
        extractor = pinned(model.extractor())
        assert isinstance(extractor, VideoFeatures)
        if not reads_text(extractor.backbone):
            raise ActrecError(f"{model.backbone} does not read text. Give an X-CLIP model, or leave out --backbone.")
        text = class_vectors(extractor.backbone, list(classes.values()))
        (head := VideoHead(classes=len(classes), features=text.shape[1])).add_text(text)
        prepare_output(run, [])
        _write(run, tuple(classes), extractor, head, args.seconds)
    say(f"The run is in {run.root}. Try it with: actrec predict {run.root} CLIP")
    return 0


def _classes(given: list[str]) -> dict[str, list[str]]:
    """Each class's descriptions, from `NAME` or `NAME=DESCRIPTION`. The first spelling of a name stands."""
    require_within("The number of --classes", len(given), 1, _MOST_TEXTS)
    classes, spelt = defaultdict(list), dict[str, str]()
    for each in given:
        name, equals, description = (" ".join(part.split()) for part in each.partition("="))
        if not words(name) or (equals and not words(description)):
            raise ActrecError(f'{each!r} names no class. Write "falling over", or "fall=a person falls over".')
        classes[spelt.setdefault(words(name), name)].append(description or name)
    if len(classes) < 2:
        raise ActrecError(
            f'The only class is {min(classes)}. Give each its own argument, as in --classes walking "falling over", '
            'or say what else may be seen, as in "background=an empty room".'
        )
    return dict(sorted(classes.items()))


def _write(run: Run, classes: tuple[str, ...], extractor: VideoFeatures, head: VideoHead, seconds: float) -> None:
    """A run of one fold, with no clips."""
    estimator = BlazePose()  # for --per-person
    manifest = {
        "format": FORMAT,
        "name": _NAME,
        "classes": classes,
        "multilabel": False,
        "joints": to_spec(JointSource(estimator.layout, estimator.spaces, estimator)),
        "branches": {_BRANCH: to_spec(extractor)},
        "shapes": {_BRANCH: (1, extractor.backbone.frames, 1, head.features)},
        "fusions": [],
        "folds": [_NAME],
        "clip_seconds": seconds,
        "long_seconds": LONG * seconds,
    }
    write_json(run.manifest_file, manifest)
    write_json(run.clips_file, {"clips": [], "folds": [vars(Fold(_NAME, (), ()))], "copies": [], "inherited": []})
    write_config(run.config_file, load_experiment("fast", [f"--model.backbone={extractor.backbone.name}"]).settings)
    Axes({}).save(run.axes_file)
    save_neighbours(run.neighbours_file(0), {})
    save_net(run.stage(0, _BRANCH), head, Windows(1, 1))
    for split in ("val", "test"):
        Scores((), classes, np.empty((0, len(classes)), np.float32)).save(run.stage(0, _BRANCH) / f"{split}.npz")
    notes = ["It was made from the classes' names alone. `actrec evaluate` scores it on labelled clips."]
    write_json(run.results_file, {"name": _NAME, "test_clips": 0, "scores": {_BRANCH: None}, "notes": notes})
