"""A fair sample of rows that are too many to hold."""

from collections.abc import Iterable

import numpy as np


def sample_rows(blocks: Iterable[np.ndarray], count: int, seed: int) -> np.ndarray:
    """`count` rows of the (rows, D) blocks, or all if there are fewer. It holds twice that many, and one block."""
    random = np.random.default_rng(seed)
    held: list[np.ndarray] = []
    keys: list[np.ndarray] = []

    def thin() -> None:
        merged = np.concatenate(keys)
        kept = merged.argsort()[:count]
        held[:], keys[:] = [np.concatenate(held)[kept]], [merged[kept]]

    for block in blocks:
        held.append(block)
        keys.append(random.random(len(block)))
        if sum(map(len, keys)) > 2 * count:
            thin()
    thin()
    return held[0]
