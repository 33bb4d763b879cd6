import ast
from pathlib import Path

import pytest

import actrec

ROOT = Path(actrec.__file__).parent
ORDER = [
    "readers",
    "pose",
    "features",
    "drawing",
    "nets",
    "branches",
    "fusion",
    "training",
    "inference",
    "export",
    "reporting",
]
ORDER += ["commands", "cli", "__main__"]


def level(name):
    return ORDER.index(name) if name in ORDER else -1


@pytest.mark.parametrize(
    "package", [path.stem for path in sorted(ROOT.iterdir()) if path.stem not in ("__pycache__", "py")]
)
def test_imports_point_one_way(package):
    for file in [*ROOT.glob(f"{package}.py"), *ROOT.glob(f"{package}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                top, *rest = node.module.split(".")
                assert top != "data_modules", file
                assert top != "actrec" or level(rest[0] if rest else node.names[0].name) <= level(package), file
