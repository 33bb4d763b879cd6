from argparse import Namespace
from pathlib import Path

from actrec.console import say
from actrec.errors import BadFile
from actrec.reporting.page.report import Chapter, require_room_for_report, write_report
from actrec.runs import Run
from actrec.storage.run_files import REPORT


def main(args: Namespace) -> int:
    runs = list({run.root.resolve(): run for run in map(Run.finished, args.runs)}.values())
    path = (args.out or (runs[0].root if len(runs) == 1 else Path())).expanduser()
    if path.is_dir() or not path.suffix:
        path /= REPORT
    if path.suffix.lower() not in (".html", ".htm"):
        raise BadFile(path, "a report is a web page", "Give --out a folder, or a name that ends in .html")
    require_room_for_report(path)
    write_report([Chapter.read(run, args.examples) for run in runs], path)
    say(f"The report is in {path}.")
    return 0
