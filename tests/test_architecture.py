import ast
from collections import Counter
from pathlib import Path

import pytest

import actrec

ROOT = Path(actrec.__file__).parent
ORDER = ["readers", "pose", "features", "drawing", "layers", "training", "pose.trainable", "branches", "fusion"]
ORDER += ["experiment", "inference", "export", "reporting", "commands", "cli", "__main__"]
FILES = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in sorted(ROOT.rglob("*.py"))}


def level(module):
    return max((place for place, name in enumerate(ORDER) if f"{module}.".startswith(f"{name}.")), default=-1)


def test_imports_point_one_way():
    for module, file in FILES.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                top, _, rest = node.module.partition(".")
                assert top != "data_modules", file
                assert top != "actrec" or level(rest or node.names[0].name) <= level(module), (file, node.module)


@pytest.mark.parametrize("top", ["actrec", "data_modules", "tests"])
def test_no_package_holds_over_15_files(top):
    counts = Counter(file.parent for file in (ROOT.parent / top).rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 15} == {}


def test_every_public_name_is_where_the_table_says():
    assert {name: getattr(actrec, name).__module__ for name in actrec.HOMES} == actrec.HOMES
