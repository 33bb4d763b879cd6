"""Clips that must not lie on both sides of a split: those of one group, copies and near copies."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from actrec.features.base import Extractor, Inputs, Sample
from actrec.features.clip import spread_times
from actrec.training.metadata import Metadata

# Cosine distances between centred colour histograms, tried in turn. Clips of one source video mostly lie within
# the first; beyond it the links chain across sources.
DISTANCES = (0.45, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02)
_FRAMES, _SIDE, _BANDS = 4, 160, 3
_BINS, _RANGES = [16, 4, 4], [0, 180, 0, 256, 0, 256]  # of hue, saturation and value


@dataclass(frozen=True, kw_only=True)
class Colours(Extractor):
    """(1, 768): the roots of the colour histograms of the picture's top, middle and bottom, over a few frames.

    Clips of one scene are found by these. No network is run, so every recipe splits alike.
    """

    scope = "clip"

    def prepare(self, sample: Sample) -> Inputs:
        video = sample.video
        assert video is not None
        frames = video.read(video.at(spread_times(video.duration, _FRAMES)), _SIDE)
        bands = (band.reshape(-1, 1, 3) for band in np.array_split(frames, _BANDS, 1))
        counts = np.stack([_histogram(band if band.size else frames.reshape(-1, 1, 3)) for band in bands])
        return {"features": np.sqrt(counts / counts.sum(1, keepdims=True)).reshape(1, -1)}


def _histogram(pixels: np.ndarray) -> np.ndarray:
    return cv2.calcHist([cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)], [0, 1, 2], None, _BINS, _RANGES).ravel()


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


def near_copies(colours: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Group (clips, D) features by their look. Also count the clips that needed a closer distance.

    One fixed camera makes unrelated clips alike. So a group that no split could use, as it holds a
    third of the clips or a whole class, is linked again at the next distance.
    """
    centred = colours - colours.mean(0)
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
