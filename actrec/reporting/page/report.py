"""One self-contained page for one run or several, with its tables beside it as CSV and LaTeX."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from actrec.errors import BadFile
from actrec.reporting.analysis import Analysis
from actrec.reporting.curves import Curve, read_curves
from actrec.reporting.page import figures
from actrec.reporting.page.comparison import comparison_sheets, run_titles, same_test
from actrec.reporting.page.examples import Example, make_examples
from actrec.reporting.page.findings import clip_sheet, run_sheets
from actrec.reporting.results import caveats
from actrec.reporting.sheets import Sheet, points
from actrec.runs import Run
from actrec.storage.files import read_json, require_writable, scratch_for
from actrec.storage.run_files import report_files, report_output, tables_folder


@dataclass(frozen=True)
class Chapter:
    """All that the page says about one run."""

    analysis: Analysis
    sheets: dict[str, Sheet]
    examples: list[Example]
    config: str

    @classmethod
    def read(cls, run: Run, examples: int) -> "Chapter":
        try:
            if not read_json(run.results_file)["test_clips"]:
                raise BadFile(run.root, "it has no test clips to report on", "Score it with `actrec evaluate`")
            analysis = Analysis(run)
            config = yaml.safe_dump(yaml.safe_load(run.config_file.read_bytes()), sort_keys=False, allow_unicode=True)
        except (OSError, ValueError, EOFError, BadZipFile, yaml.YAMLError) as error:
            cause = f"one of its files is missing or damaged ({' '.join(str(error).split())})"
            raise BadFile(run.root, cause, "Copy the whole run again") from error
        return cls(analysis, run_sheets(analysis), make_examples(analysis, examples), config)


def require_room_for_report(path: Path) -> None:
    """Refuse, before any work, a report that would replace a file of the user's."""
    report_output(path).require_free(report_files(path))
    require_writable(path)


def write_report(chapters: Sequence[Chapter], path: Path) -> None:
    """No file is replaced until all are written."""
    analyses = [chapter.analysis for chapter in chapters]
    titles, tables = run_titles(analyses), tables_folder(path)
    compared = comparison_sheets(analyses) if len(chapters) > 1 else {}
    page = _environment().get_template("report.html")
    text = page.render(chapters=chapters, titles=titles, compared=compared, same_test=same_test(analyses))
    writers = _writers(compared, tables)
    for title, chapter in zip(titles, chapters, strict=True):
        folder = tables / title if compared else tables
        writers |= _writers(chapter.sheets, folder) | {folder / "clips.csv": clip_sheet(chapter.analysis).save_csv}
    # The last newline tells the page from one that `report_output` would adopt.
    writers[path] = lambda scratch: scratch.write_text(f"{text}\n", "utf-8")
    with ExitStack() as stack:
        files = {file: stack.enter_context(scratch_for(file)) for file in writers}
        for file, write in writers.items():
            write(files[file])
        report_output(path).place(files)


def _writers(sheets: dict[str, Sheet], folder: Path) -> dict[Path, Callable[[Path], object]]:
    return {
        folder / f"{name}{suffix}": save
        for name, sheet in sheets.items()
        for suffix, save in ((".csv", sheet.save_csv), (".tex", sheet.save_latex))
    }


def _environment() -> Environment:
    loader = PackageLoader("actrec.reporting.page")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"figures": figures, "caveats": caveats, "learning_curves": _learning_curves, "zip": zip}
    environment.filters |= {"points": points, "number": _number, "duration": _duration, "data_url": _data_url}
    return environment


def _learning_curves(run: Run) -> dict[str, dict[str, list[Curve]]]:
    return {name: curves for name in run.manifest["branches"] if "train/loss" in (curves := read_curves(run, name))}


def _number(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    return "–" if value is None else f"{value:,}".replace("-", "−")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _data_url(path: Path) -> str:
    return "data:image/jpeg;base64," + b64encode(path.read_bytes()).decode()
