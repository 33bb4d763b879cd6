"""Penn Action's `.mat` label files."""

import math
from pathlib import Path

import numpy as np

from actrec.layouts import PENN13
from actrec.readers.skeleton.bodies import UNSURE, assemble
from actrec.readers.skeleton.parsing import MAX_FRAMES, count, parsing
from actrec.records import Skeleton

PARKED = 2  # pixels: hidden joints with no position lie this near to the top left corner


def read_fields(path: Path, names: tuple[str, ...]) -> list[np.ndarray]:
    from scipy.io import loadmat, whosmat

    with parsing("MATLAB 5 file"):
        headers = [header for header in whosmat(path, chars_as_strings=False) if header[0] in names]
    for name, shape, kind in headers:  # the fields are compressed, so the file's size is no bound
        if kind in ("cell", "struct", "object", "sparse"):
            raise ValueError(f"its field `{name}` is a {kind} array, and not a plain one")
        count(math.prod(shape), f"numbers in `{name}`", MAX_FRAMES * len(PENN13))
    with parsing("MATLAB 5 file"):
        content = loadmat(path, variable_names=names)
    if absent := [name for name in names if name not in content or not content[name].size]:
        raise ValueError(f"it has no field `{absent[0]}`")
    return [content[name] for name in names]


def read_penn_action(path: Path) -> Skeleton:
    x, y, visible, dimensions = read_fields(path, ("x", "y", "visibility", "dimensions"))
    if not x.shape == y.shape == visible.shape == (len(x), len(PENN13)):
        raise ValueError(f"`x`, `y` and `visibility` are not all (frames, {len(PENN13)})")
    image = np.stack([x, y], axis=-1).astype(float)  # some are stored as uint8
    confidence = np.where(visible > 0, 1, np.where(image.max(axis=-1) > PARKED, UNSURE, 0))
    height, width = dimensions.ravel()[:2]
    return assemble(PENN13, confidence[None], image=image[None], image_size=(int(width), int(height)))
