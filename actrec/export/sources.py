"""The part of actrec that an export carries, so that preprocessing is the very code that training ran."""

import ast
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path

_HOME = Path(__file__).parents[2]
_NEVER_CALLED = {"timm", "huggingface_hub"}  # they find a backbone's weights, which the ONNX files hold


def write_sources(folder: Path, modules: Iterable[str]) -> None:
    """Write predict.py, the `modules`, all of actrec that they import, and the requirements of all these."""
    shutil.copyfile(_HOME / "actrec/export/example.py", folder / "predict.py")
    waiting, seen = ["actrec.export.runtime", *modules], set()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if file := _file(name):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(_HOME / file, folder / file)
                waiting += [name.rpartition(".")[0] or name, *_imports(_HOME / file)]
    libraries = {name.partition(".")[0] for name in seen} - {"actrec"} - sys.stdlib_module_names - _NEVER_CALLED
    providers = packages_distributions()
    names = sorted({providers[library][0] for library in libraries if library in providers}, key=str.lower)
    (folder / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in names), "utf-8")


def _file(module: str) -> Path | None:
    path = Path(*module.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py")) if path.parts[0] == "actrec" else ()
    return next((each for each in candidates if (_HOME / each).is_file()), None)


def _imports(file: Path) -> Iterator[str]:
    """A function that imports a part of actrec builds a torch network, which an export holds as ONNX."""
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node in tree.body or not str(node.module).startswith("actrec.")):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)  # the name may be a module
            yield str(node.module)
