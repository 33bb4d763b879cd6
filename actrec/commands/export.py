from argparse import Namespace

from actrec.console import say
from actrec.export.bundle import export
from actrec.runs import Run


def main(args: Namespace) -> int:
    folder = args.folder.expanduser()
    export(Run.finished(args.run), folder, args.fold, args.estimate_joints)
    say(f"The export is in {folder}. Try it with: python {folder / 'predict.py'} CLIP")
    return 0
