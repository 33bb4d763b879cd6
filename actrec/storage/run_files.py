"""The names of a run's and a report's files, and adopting those written before actrec kept records of its outputs."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from actrec.runs import METRICS, MODEL, RECEIPT, WEIGHTS, Run
from actrec.storage.files import read_json, writing_in
from actrec.storage.outputs import RUN_FOLDERS, Output, free_names

REPORT = "report.html"
TOP_FILES = ("run.json", "results.json", "clips.json", "config.yaml", "wandb.json", "axes.npz")
STAGE_FILES = (MODEL, WEIGHTS, METRICS, RECEIPT, "held_out.npz", "val.npz", "test.npz")
ESTIMATOR_FILES = ("pose/pose.json", "pose/pose.onnx")
CHECKPOINTS = "[0-9a-f]" * 32 + ".ckpt"

_MANIFEST_KEYS = {"format", "classes", "multilabel", "joints", "branches", "fusions", "folds", "extraction_seconds"}
_TABLES = re.compile(
    r"(scores|classes|precision|confusion|pairs|folds|added|lost|subsets|suspects|seeds|ablation|clips|comparison|differences)\.(csv|tex)"
)


def files_in(root: Path) -> Iterator[Path]:
    """All that lies where a run keeps its files, whoever wrote it."""
    yield from root.iterdir()
    for name in RUN_FOLDERS:
        yield from (root / name).rglob("*")


def stage_folders(run: Run, stages: list[str]) -> list[Path]:
    """In every fold, with their validation rounds."""
    pattern = re.compile(rf"\d+/({'|'.join(map(re.escape, stages))})(\.round\d+)?")
    return [each for each in run.root.glob("folds/*/*/") if pattern.fullmatch(f"{each.parent.name}/{each.name}")]


def tables_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-tables")


def unrecorded_run(run: Run) -> list[Path]:
    """The files of a run that has no record, by their names. Nothing, unless its run.json is actrec's."""
    try:
        manifest = read_json(run.manifest_file)
    except (OSError, ValueError):
        return []
    if not (isinstance(manifest, dict) and manifest.keys() >= _MANIFEST_KEYS):
        return []
    names = TOP_FILES + (ESTIMATOR_FILES if "TrainedPose" in json.dumps(manifest["joints"]) else ())
    files = [*(run.root / name for name in names), *run.root.glob(f"examples/{'[0-9a-f]' * 12}.jpg")]
    files += [run.neighbours_file(fold) for fold in range(len(manifest["folds"]))]
    for folder in stage_folders(run, [*manifest["branches"], *manifest["fusions"]]):
        if int(folder.parent.name) < len(manifest["folds"]):
            files += [*(folder / name for name in STAGE_FILES), *folder.glob(CHECKPOINTS)]
    return files


def report_output(page: Path) -> Output:
    """A report's page and tables. A page from before there were records is known by its heading and its last line.

    Nothing shows whether such a report was edited, so a copy of it is kept beside it.
    """
    output = Output.at(page)
    if page.is_file() and not output.record.exists():
        content = page.read_bytes()
        if b'<p class="brand">actrec report</p>' in content and content.endswith(b"</html>"):
            with writing_in(page.parent):
                names = free_names(page.with_stem(f"{page.stem}-earlier"))
                kept = next(name for name in names if not tables_folder(name).exists())
                shutil.copy2(page, kept)
                if tables_folder(page).is_dir():
                    shutil.copytree(tables_folder(page), tables_folder(kept), symlinks=True)
                output.adopt(report_files(page))
    return output


def report_files(page: Path) -> list[Path]:
    """The page, and what lies where its tables go under a table's name."""
    folder = tables_folder(page)
    found = folder.glob("**/*" if (folder / "comparison.csv").exists() else "*")  # it has a folder for each run
    return [page, *(each for each in found if _TABLES.fullmatch(each.name) and each.is_file())]
