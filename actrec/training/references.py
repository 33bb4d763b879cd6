"""What a run keeps of its training clips, to tell later clips that are unlike them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from actrec.features.base import Extractor
from actrec.features.cache import load_features
from actrec.features.clip import JointSource
from actrec.features.familiarity import Neighbours
from actrec.features.store import FeatureIndex
from actrec.layouts import Layout
from actrec.pose.axes import Axes
from actrec.records import WINDOW_SHARE, Fold
from actrec.training.catalog import Catalog
from actrec.training.opener import ClipOpener
from actrec.training.splits import Splits

_MOST_PROFILES, _MOST_SKELETONS, _LEAST_OF_A_CLASS = 400, 3000, 8  # clips


def fit_neighbours(
    splits: Splits,
    folds: Sequence[Fold],
    extractors: Mapping[str, Extractor],
    features: Mapping[Extractor, FeatureIndex],
    layout: Layout,
) -> Iterator[dict[str, Neighbours]]:
    """For each fold and each kind of input, keep the profiles of the branch that tells unknown actions best.

    A branch that reads whole clips is a kind of its own, as timelines go without it.
    """
    distinct = {extractor: name for name, extractor in reversed(list(extractors.items()))}

    @cache
    def profiles(name: str, clip: str) -> list[list[np.ndarray]]:
        """Of the clip, and of its first, middle and last stretch, as a timeline's windows show it."""
        values = load_features(features[extractors[name]].paths[clip])
        spare = len(values) - max(round(WINDOW_SHARE * len(values)), min(len(values), 2))
        parts = [values, *(values[first:][: len(values) - spare] for first in (0, spare // 2, spare))]
        return [extractors[name].profile(part, layout) for part in parts]

    for fold in folds:
        best: dict[object, tuple[str, Neighbours]] = {}
        for extractor, name in distinct.items():
            clips = _sample(splits, [clip for clip in fold.train if clip in features[extractor].paths], _MOST_PROFILES)
            if not clips or not profiles(name, clips[0])[0]:
                continue
            found = [(splits.row[clip], profile) for clip in clips for profile in profiles(name, clip)]
            rows, kind = [row for row, _ in found], (extractor.needs, extractor.scope == "clip")
            groups = splits.groups[rows] if len(set(splits.groups[rows])) > 1 else np.array(rows)
            fitted = Neighbours.fit([profile for _, profile in found], _classes(splits, rows), groups)
            if fitted and (kind not in best or fitted.power > best[kind][1].power):
                best[kind] = name, fitted
        yield dict(best.values())


def fit_axes(splits: Splits, catalog: Catalog, source: JointSource) -> Axes:
    """An estimator always gives the same axes, so only skeleton files are kept."""
    chosen = set(_sample(splits, sorted({clip for fold in splits.folds for clip in fold.train}), _MOST_SKELETONS))
    opener = ClipOpener(source, catalog.listing.layout)
    clips = (
        opener.open(each if each.start or each.end else replace(each, video=None), None)  # only a cut needs its times
        for each in catalog.recordings
        if each.id in chosen and not source.estimator
    )
    return Axes.fit(clip.skeleton for clip in clips if clip.skeleton)


def _sample(splits: Splits, clips: Sequence[str], count: int) -> list[str]:
    """A fixed random choice of about `count` clips, with an equal number of each class where it has enough."""
    most = max(count // len(splits.labels.names), _LEAST_OF_A_CLASS)
    shuffled = np.random.default_rng(0).permutation(len(clips))
    classes = _classes(splits, splits.rows(clips))[shuffled]
    return [clips[index] for index in sorted(shuffled[((classes.cumsum(0) <= most) & classes).any(1)])]


def _classes(splits: Splits, rows: list[int]) -> np.ndarray:
    """(clips, classes + 1) bool. The last is for a clip with no label, which a multi-label set can have."""
    targets = splits.targets[rows] > 0
    return np.column_stack([targets, ~targets.any(1)])
