"""Clips that must not lie on both sides of a split: those of one group, copies and near copies."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from actrec.training.metadata import Metadata

# Cosine distances between centred colour histograms, tried in turn. Clips of one source video mostly lie within
# the first; beyond it the links chain across sources.
DISTANCES = (0.45, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02)


def exact_copies(metadata: dict[str, Metadata]) -> list[list[str]]:
    """Sets of clips with the same video, or the same coordinates."""
    ids = list(metadata)
    videos = [each.video for each in metadata.values()]
    bodies = [each.skeleton if each.has_body else None for each in metadata.values()]
    members = defaultdict(list)
    for clip, number in zip(ids, merge(len(ids), videos, bodies), strict=True):
        members[number].append(clip)
    return [clips for clips in members.values() if len(clips) > 1]


def merge(clips: int, *groupings: Iterable[Hashable | None]) -> np.ndarray:
    """Number the clips so that those which share a key in any grouping share a number. None links nothing."""
    links = []
    for keys in groupings:
        first: dict[Hashable, int] = {}
        links += [(clip, first.setdefault(key, clip)) for clip, key in enumerate(keys) if key is not None]
    return _components(clips, np.array(links, int).reshape(-1, 2))


def near_copies(looks: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Group (clips, D) features by their look. Also count the clips that needed a closer distance.

    One fixed camera makes unrelated clips alike. So a group that no split could use, as it holds a
    third of the clips or a whole class, is linked again at the next distance.
    """
    centred = looks - looks.mean(0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
    per_class = targets.sum(0)
    groups, relinked = np.arange(len(unit)), np.zeros(len(unit), bool)

    def link(clips: np.ndarray, distances: Sequence[float]) -> None:
        component = _chains(unit[clips], distances[0])
        for number in np.flatnonzero(np.bincount(component) > 1):
            members = clips[component == number]
            whole_class = ((targets[members].sum(0) == per_class) & (per_class > 1)).any()
            if not whole_class and 3 * len(members) <= len(unit):
                groups[members] = members[0]
            else:
                relinked[members] = True
                if distances[1:]:
                    link(members, distances[1:])

    link(np.arange(len(unit)), DISTANCES)
    return groups, int(relinked.sum())


def _chains(unit: np.ndarray, distance: float, block: int = 128) -> np.ndarray:
    """Number the chains of near clips. Links are merged a block at a time, as one camera can make every pair one."""
    chain = np.arange(len(unit))
    for first in range(0, len(unit), block):
        near = np.argwhere(unit[first : first + block] @ unit[first:].T > 1 - distance)
        chain = _components(len(unit), chain[first + near])[chain]
    return chain


def _components(clips: int, links: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), shape=(clips, clips))
    return connected_components(graph, directed=False)[1]
