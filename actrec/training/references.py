"""What a run keeps of its training clips, to tell later clips that are unlike them."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from actrec.features.base import Extractor
from actrec.features.cache import load_features
from actrec.features.extract import JointSource
from actrec.features.familiarity import Neighbours, save_neighbours
from actrec.pose.axes import Axes
from actrec.records import WINDOW_SHARE
from actrec.runs import Run
from actrec.training.corpus import Corpus
from actrec.training.extraction import Features, cached_skeleton
from actrec.training.splits import Splits

_MOST_CLIPS, _LEAST_OF_A_CLASS = 400, 8


def write_neighbours(
    run: Run, splits: Splits, extractors: Mapping[str, Extractor], features: Mapping[str, Features], source: JointSource
) -> None:
    """For each fold and each kind of input, keep the profiles of the branch that tells unknown actions best."""
    distinct = {extractor: name for name, extractor in reversed(list(extractors.items()))}

    @cache
    def profiles(name: str, clip: str) -> list[list[np.ndarray]]:
        """Of the clip, and of its first, middle and last stretch, as a timeline's windows show it."""
        values = load_features(features[name].paths[clip])
        spare = len(values) - max(round(WINDOW_SHARE * len(values)), min(len(values), 2))
        parts = [values, *(values[first:][: len(values) - spare] for first in (0, spare // 2, spare))]
        return [extractors[name].profile(part, source.layout) for part in parts]

    for number, fold in enumerate(splits.folds):
        best: dict[frozenset[str], tuple[str, Neighbours]] = {}
        for extractor, name in distinct.items():
            clips = _sample(splits, [clip for clip in fold.train if clip in features[name].paths])
            rows = splits.rows([clip for clip in clips for _ in profiles(name, clip)])
            groups = splits.groups[rows] if len(set(splits.groups[rows])) > 1 else np.array(rows)
            fitted = Neighbours.fit([p for clip in clips for p in profiles(name, clip)], splits.targets[rows], groups)
            if fitted and (extractor.needs not in best or fitted.power > best[extractor.needs][1].power):
                best[extractor.needs] = name, fitted
        save_neighbours(run.neighbours_file(number), dict(best.values()))


def write_axes(run: Run, splits: Splits, corpus: Corpus, source: JointSource) -> None:
    """An estimator always gives the same axes, so only skeleton files are kept."""
    chosen = set(_sample(splits, sorted({clip for fold in splits.folds for clip in fold.train})))
    files = {each.skeleton: each for each in corpus.recordings if each.id in chosen and not source.estimator}
    skeletons = [found for each in files.values() if (found := cached_skeleton(each, corpus, source))]
    Axes.fit(skeletons).save(run.axes_file)


def _sample(splits: Splits, clips: Sequence[str]) -> list[str]:
    """A fixed random choice, with as many of each class as it has."""
    most = max(_MOST_CLIPS // len(splits.labels.names), _LEAST_OF_A_CLASS)
    shuffled = np.random.default_rng(0).permutation(len(clips))
    targets = splits.targets[splits.rows(clips)][shuffled]
    return [clips[index] for index in sorted(shuffled[((targets.cumsum(0) <= most) & (targets > 0)).any(1)])]
