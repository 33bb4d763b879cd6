"""Dealing groups of clips into parts with alike classes."""

import numpy as np


def partition(groups: np.ndarray, targets: np.ndarray, parts: int) -> np.ndarray:
    """Give each clip a part below `parts`. Groups stay whole, and each class is spread as evenly as they allow.

    `groups` is (clips,), and `targets` is (clips, classes). With fewer groups than parts, each group is a part.
    """
    names, group = np.unique(groups, return_inverse=True)
    shares = np.zeros((len(names), targets.shape[1]))
    np.add.at(shares, group, targets / targets.sum(0).clip(min=1))
    sizes = np.bincount(group) / len(group)
    shuffled = np.random.default_rng(0).permutation(len(names))
    held = np.zeros((min(parts, len(names)), targets.shape[1]))
    filled, part = np.zeros(len(held)), np.zeros(len(names), int)
    for each in shuffled[np.argsort(-shares.max(1)[shuffled], kind="stable")]:
        part[each] = np.lexsort((filled, (held @ shares[each]).round(12)))[0]
        held[part[each]] += shares[each]
        filled[part[each]] += sizes[each]
    return part[group]
