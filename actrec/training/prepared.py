"""A data module's clips once they are checked and split, with the features that have been extracted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from actrec.errors import ActrecError, require_within
from actrec.features.backbones.pinning import pinned
from actrec.features.base import Extractor
from actrec.features.device import TorchBackend
from actrec.features.store import FeatureIndex
from actrec.pose.axes import Axes
from actrec.training.catalog import Catalog, read_catalog
from actrec.training.dataset import DataSpec
from actrec.training.extraction import Strategy, extract_all, require_shared
from actrec.training.joint_source import choose_joints, unusable_clips
from actrec.training.references import fit_axes
from actrec.training.splits import require_two_classes, split_clips

if TYPE_CHECKING:
    from actrec.training.data import ActionData

LONG = 3  # times the median clip: a longer one is predicted by windows, unless training had such clips too


class PreparedData:
    """It is the same on every rank, and can be sent to another process."""

    def __init__(self, data: "ActionData", strategy: Strategy) -> None:
        self.skip_unreadable, self.num_workers = data.skip_unreadable, data.num_workers
        read: Any = read_catalog(data) if strategy.is_global_zero else None
        self.catalog: Catalog = strategy.broadcast(read)
        catalog = self.catalog
        require_shared([path for each in catalog.recordings[:1] for path in (each.video, each.skeleton) if path])
        catalog.require_readable(data.skip_unreadable)
        require_two_classes(catalog)
        self.source, self.offers = choose_joints(data, catalog)
        self.splits = split_clips(catalog, data.skip_unreadable, strategy)
        if data.fold is not None:
            require_within("fold", data.fold, 0, len(folds := self.splits.folds) - 1)
            self.splits = replace(self.splits, folds=[folds[data.fold]])
            catalog.notes += [f"Only fold {data.fold} of {len(folds)} is run."] * (len(folds) > 1)
        self.features: dict[Extractor, FeatureIndex] = {}
        self.pinned: dict[Extractor, Extractor] = {}

    def lacks(self, extractor: Extractor) -> str | None:
        """Why the data cannot feed it."""
        missing = extractor.needs - self.offers
        return f"it needs {'video' if 'video' in missing else min(missing)}, which most clips lack" if missing else None

    def extract(
        self, extractors: Sequence[Extractor], strategy: Strategy, supervision: Sequence[Extractor] = ()
    ) -> None:
        """Fill the cache, decoding each clip once for them all. Every rank of the strategy calls it."""
        if not (new := [each for each in (*extractors, *supervision) if each not in self.features]):
            return
        for cause in filter(None, map(self.lacks, extractors)):
            raise ActrecError(f"The branch cannot run on this data: {cause}. Add that, or choose another branch.")
        self.catalog.set_aside(unusable_clips(self.catalog, self.source, [*self.features, *extractors]))
        self.catalog.require_readable(self.skip_unreadable)
        self.pinned |= {each: self.pinned.get(each) or pinned(each) for each in new}
        wanted = [self.pinned[each] for each in new]
        for backbone in dict.fromkeys(backbone for each in wanted for backbone in each.backbones.values()):
            TorchBackend(strategy.root_device).require_usable(backbone)
        found = extract_all(self.catalog, wanted, self.source, strategy, self.num_workers)
        self.catalog.require_readable(self.skip_unreadable)
        self.features |= found | {each: found[self.pinned[each]] for each in new}
        self.pinned |= {each: each for each in wanted}
        self.splits = self.splits.without(self.catalog.problems)

    def spec(self, extractor: Extractor) -> DataSpec:
        labels, layout = self.splits.labels, extractor.layout(self.source.layout)
        shape, extractor = self.features[extractor].shape, self.pinned[extractor]
        return DataSpec(
            classes=labels.names, multilabel=labels.multilabel, shape=shape, layout=layout, extractor=extractor
        )

    @property
    def durations(self) -> dict[str, float]:
        """The median clip's, and that past which a clip is long."""
        seconds = [self.catalog.metadata[each.id].seconds for each in self.catalog.recordings]
        median = float(np.median(seconds))
        return {"clip_seconds": median, "long_seconds": max(LONG * median, float(np.quantile(seconds, 0.99)))}

    @cached_property
    def axes(self) -> Axes:
        return fit_axes(self.splits, self.catalog, self.source)
