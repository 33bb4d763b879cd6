"""Taking skeletons apart by person, and putting them together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actrec.records import JOINT_ARRAYS, Skeleton


def split_people(skeleton: Skeleton) -> list[Skeleton]:
    arrays = {name: array for name in JOINT_ARRAYS if (array := getattr(skeleton, name)) is not None}
    rows = range(len(skeleton.confidence))
    return [replace(skeleton, **{name: array[[row]] for name, array in arrays.items()}) for row in rows]


def assemble(frames: Sequence[Sequence[Skeleton | None]]) -> Skeleton | None:
    """Put one-frame skeletons, given as [frame][person], together. None stands for a person who is not seen."""
    seen = [(row, column, each) for column, people in enumerate(frames) for row, each in enumerate(people) if each]
    if not seen:
        return None
    first, shape = seen[0][2], (max(row for row, _, _ in seen) + 1, len(frames))
    arrays = {
        name: np.zeros(shape + array.shape[2:], array.dtype)
        for name in JOINT_ARRAYS
        if (array := getattr(first, name)) is not None
    }
    for row, column, each in seen:
        for name, array in arrays.items():
            array[row, column] = getattr(each, name)[0, 0]
    return replace(first, **arrays, frames=None, times=None)  # type: ignore[arg-type]
