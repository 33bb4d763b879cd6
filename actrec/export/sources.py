"""The part of actrec that an export carries, so that preprocessing is the very code that training ran."""

import ast
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path

from actrec import HOMES

_HOME = Path(__file__).parents[2]
_NEVER_CALLED = {"timm", "huggingface_hub"}  # they find a backbone's weights, which the ONNX files hold


def write_sources(folder: Path, modules: Iterable[str]) -> list[str]:
    """Write predict.py, all of actrec that it and the `modules` import, and their requirements.

    Give the user's own modules among those, which are not copied.
    """
    shutil.copyfile(_HOME / "actrec/export/example.py", folder / "predict.py")
    waiting, seen, own, providers = ["actrec.export.runtime", *modules], set(), [], packages_distributions()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        source = getattr(sys.modules.get(name), "__file__", None) or ""
        if file := _file(name):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_HOME / file, folder / file)
            waiting += [name.rpartition(".")[0] or name, *_imports(_HOME / file)]
        elif source.endswith(".py") and name.partition(".")[0] not in providers.keys() | sys.stdlib_module_names:
            own.append(name)
            waiting += _imports(Path(source), inside_functions=False)
    libraries = {name.partition(".")[0] for name in seen} - {"actrec"} - sys.stdlib_module_names
    libraries -= set() if "torch" in libraries else _NEVER_CALLED
    names = sorted({providers[library][0] for library in libraries if library in providers}, key=str.lower)
    (folder / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in names), "utf-8")
    return sorted(own)


def _file(module: str) -> Path | None:
    path = Path(*module.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py")) if path.parts[0] == "actrec" else ()
    return next((each for each in candidates if (_HOME / each).is_file()), None)


def _imports(file: Path, inside_functions: bool = True) -> Iterator[str]:
    """A function that imports a part of actrec builds a torch network, which an export holds as ONNX."""
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # a name may be a module
            names = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "actrec":
            yield HOMES.get(node.attr, "actrec")
        if names and (node in tree.body or (inside_functions and not names[0].startswith("actrec."))):
            yield from (HOMES.get(name.removeprefix("actrec."), name) for name in names)
