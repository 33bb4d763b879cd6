"""The command line. It imports a command only to run it, so that --help is instant."""

import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from actrec.errors import ActrecError
from actrec.experiment import built_in

_OVERRIDES = (
    "Any setting can be overridden: --data.root DIR, --seed_everything 1, --trainer.max_epochs=5 (every branch), "
    "--branches.pose.model.lr=1e-3 (one branch), --branches.pcnn=null (leave one out). "
    "--init_from RUN fine-tunes a finished run. As in any LightningCLI there are --optimizer CLASS, "
    "--lr_scheduler CLASS, --trainer.callbacks+=CLASS, and --model.help, --trainer.help and --data.help."
)
# torch passes on the error of a loading process with its traceback in the message.
_FROM_A_LOADER = re.compile(r"Caught \w+ in DataLoader worker.*\nactrec\.[\w.]+: (.*?)\s*", re.DOTALL)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split() or [text]


def _config(file: str) -> str:
    return f"--config={file}"


def make_parser() -> ArgumentParser:
    parser = ArgumentParser("actrec", description="Recognise human actions in video and skeletons.")
    parser.epilog = f"The experiments are {', '.join(built_in())}."
    parser.add_argument("--version", action="version", version=f"actrec {version('actrec')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        """A command with an epilog takes the overrides that it describes."""
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=not epilog)
        command.set_defaults(**{"overrides": []} if epilog else {})
        return command

    def configured(name: str, summary: str) -> ArgumentParser:
        command = add(name, summary, _OVERRIDES)
        command.add_argument("experiment", metavar="NAME|FILE.yaml", help=f"one of {', '.join(built_in())}")
        more = "more settings, over those of NAME and of any earlier file"
        command.add_argument("--config", action="append", dest="overrides", type=_config, metavar="FILE", help=more)
        return command

    def trained(name: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        command = add(name, summary, epilog)
        command.add_argument("run", type=Path, metavar="RUN", help="the folder of a finished run")
        command.add_argument("--fold", type=int, metavar="K", help="use one fold's model, counted from 0")
        some = "use only these, with their fusion fitted again; the report shows the best for their cost"
        command.add_argument("--branches", type=_names, default=(), metavar="NAME,...", help=some)
        command.add_argument("--no-axes-check", action="store_true", help="take skeletons that seem to have other axes")
        return command

    experiment = configured("experiment", "train and test the branches and their fusion")
    experiment.add_argument("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/NAME)")
    experiment.add_argument("--seeds", type=int, nargs="+", metavar="N", help="train with each, and give mean ± sd")
    experiment.add_argument("--print_config", action="store_true", help="print every setting as YAML, and stop")
    experiment.add_argument("--no-report", action="store_true", help="do not write RUN/report.html")
    experiment.add_argument("--wandb-frames", action="store_true", help="send the report's frames to W&B")

    zero_shot = add("zero-shot", "make a run from the classes' names alone, with no clips")
    classes = "NAME, or NAME=DESCRIPTION; repeat a name to give it several descriptions"
    zero_shot.add_argument("--classes", nargs="+", action="extend", required=True, metavar="NAME", help=classes)
    zero_shot.add_argument("--out", type=_path, default="runs/zero-shot", metavar="DIR", help="default: runs/zero-shot")
    zero_shot.add_argument("--seconds", type=float, default=4.0, metavar="S", help="how long an action lasts (4)")
    zero_shot.add_argument("--backbone", metavar="MODEL", help="another X-CLIP, by its name on the hub or its folder")

    epilog = "Any setting can be overridden, as in --trainer.max_epochs=5. Use the result with --data.estimator DIR."
    pose = add("pose", "train a pose network, to use in place of BlazePose", epilog)
    pose.add_argument("experiment", metavar="NAME|FILE.yaml", help=f"one of {', '.join(built_in('experiments.pose'))}")
    pose.add_argument("--out", type=_path, metavar="DIR", help="the network's folder (default: runs/pose-NAME)")

    report = add("report", "explain a run, or compare several, in one HTML page")
    report.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="the folders of finished runs")
    report.add_argument("--out", type=Path, metavar="FILE", help="default: RUN/report.html; for several, ./report.html")
    for each in (experiment, report):
        each.add_argument("--examples", type=int, default=6, metavar="N", help="clips shown as frames (default: 6)")

    inspect = configured("inspect", "show a dataset's classes, splits, duplicates and bad files")

    predict = trained("predict", "name the action in clips")
    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="videos, skeleton files or folders")
    predict.add_argument("--json", action="store_true", help="print a line of JSON for each clip")
    predict.add_argument("--render", type=_path, metavar="DIR", help="write each clip with what the model saw drawn on")

    timeline = trained("timeline", "find labelled segments in a long video, a stream or a camera")
    timeline.add_argument("source", metavar="SOURCE", help="a video, a skeleton file, a URL or a camera's number")
    timeline.add_argument("--json", action="store_true", help="print a line of JSON for each segment")
    timeline.add_argument("--csv", type=_path, metavar="FILE", help="also write the segments as CSV")
    timeline.add_argument("--vtt", type=_path, metavar="FILE", help="also write them as WebVTT subtitles")
    timeline.add_argument("--render", type=_path, metavar="FILE", help="write an MP4 with what the model saw drawn on")
    timeline.add_argument("--window", type=float, metavar="S", help="seconds seen at once (default: from the run)")
    timeline.add_argument("--threshold", type=float, metavar="P", help="least probability (default: from validation)")
    timeline.add_argument("--label-unfamiliar", action="store_true", help="also label time unlike the training clips")
    timeline.add_argument("--timeout", type=float, default=10.0, metavar="S", help="give up on a silent stream (10)")
    for command in (predict, timeline):
        command.add_argument("--per-person", action="store_true", help="follow each person and label each one")
        command.add_argument("--people", type=int, default=4, metavar="N", help="the most people to follow (4)")

    epilog = "Give the clips as --data.root DIR. Other settings of the data follow it, such as --data.manifest FILE."
    evaluate = trained("evaluate", "score a finished run on labelled clips", epilog)

    export = trained("export", "write a run as ONNX, with a script that predicts without torch")
    export.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    estimate = "give estimated joints to a model of skeleton files"
    for command in (predict, timeline, export):
        command.add_argument("--estimate-joints", action="store_true", help=estimate)

    cache = add("cache", "show how much the feature cache holds, or clear it")
    cache.add_argument("--clear", action="store_true", help="delete it; runs and downloaded weights stay")
    for command in (inspect, evaluate, cache):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _take_help(argv: list[str]) -> tuple[list[str], tuple[str, str | None] | None]:
    """Take out an option such as `--model.help [CLASS]`, which needs no experiment's name."""
    for place, word in enumerate(argv):
        if asked := re.fullmatch(r"--([\w.]+)\.help(?:=(.+))?", word):
            named = asked[2] or next((each for each in argv[place + 1 : place + 2] if not each.startswith("-")), None)
            return argv[:place] if place > 1 else [argv[0], "folder"], (asked[1], named)
    return argv, None


def run(argv: list[str]) -> int:
    parser = make_parser()
    argv, help_on = _take_help(argv) if argv[:1] == ["experiment"] else (argv, None)
    args, extra = parser.parse_known_args(argv, Namespace(help_on=help_on))
    if "overrides" in args:
        args.overrides = [*args.overrides, *extra]
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        return import_module(f"actrec.commands.{args.command.replace('-', '_')}").main(args)
    except (ActrecError, OSError, RuntimeError) as error:
        relayed = _FROM_A_LOADER.fullmatch(str(error))
        if isinstance(error, RuntimeError) and not relayed:
            raise
        print(f"error: {relayed[1] if relayed else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, so that workers stop too
    sys.exit(run(sys.argv[1:]))
