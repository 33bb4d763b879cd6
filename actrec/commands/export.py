from argparse import Namespace

from actrec.console import say
from actrec.export.bundle import export
from actrec.inference.recognizer import Recognizer


def main(args: Namespace) -> int:
    folder = args.folder.expanduser()
    export(Recognizer.load(args.run, args.fold, args.estimate_joints, not args.no_axes_check, args.branches), folder)
    say(f"The export is in {folder}. Try it with: python {folder / 'predict.py'} CLIP")
    return 0
