"""Named sets of arrays in one .npz file of a run or an export."""

import io
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from actrec.errors import stored
from actrec.storage.files import write_bytes


def save_arrays(path: Path, sets: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    named: dict[str, Any] = {f"{key}.{name}": array for key, arrays in sets.items() for name, array in arrays.items()}
    np.savez(buffer := io.BytesIO(), **named)
    write_bytes(path, buffer.getvalue())


def load_arrays(path: Path) -> dict[str, dict[str, np.ndarray]]:
    sets: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    with stored(path, remedy="Copy its whole folder again"), np.load(path) as file:
        for key, array in file.items():
            sets[key.rpartition(".")[0]][key.rpartition(".")[2]] = array
    return dict(sets)
