"""Filling the feature cache for a whole dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed
from lightning_fabric import strategies as fabric
from pytorch_lightning import strategies

from actrec.console import progress, say
from actrec.errors import ActrecError, BadFile
from actrec.features.base import Extractor
from actrec.features.cache import entry, features_shape, save_features
from actrec.features.cache_space import SAMPLE, require_space
from actrec.features.clip import JointSource
from actrec.features.device import TorchBackend
from actrec.features.store import FeatureIndex
from actrec.features.threads import library_threads
from actrec.records import Recording
from actrec.storage.code import own_code
from actrec.storage.files import digest
from actrec.storage.specs import to_spec
from actrec.training.catalog import Catalog, each_clip
from actrec.training.opener import ClipOpener

Pending = dict[Recording, list[Extractor]]
Strategy = strategies.Strategy | fabric.Strategy  # the processes that share the work

_BATCH = 8  # clips that a GPU encodes together
ONE_CPU = fabric.SingleDeviceStrategy()


def require_shared(paths: Iterable[Path]) -> None:
    for path in (each for each in paths if not each.exists()):
        raise ActrecError(
            f"A rank cannot see {path}. Put the data, --out and $ACTREC_CACHE where all nodes share them."
        )


def extract_all(
    catalog: Catalog, extractors: Sequence[Extractor], source: JointSource, strategy: Strategy, workers: int = 0
) -> dict[Extractor, FeatureIndex]:
    """Extract what the cache lacks, each rank its share. Clips that turn out to be unreadable are set aside."""
    job = _Job(catalog, source, TorchBackend(strategy.root_device), workers, {e: FeatureIndex() for e in extractors})
    rank, ranks = getattr(strategy, "global_rank", 0), getattr(strategy, "world_size", 1)
    everyone = catalog.recordings
    pending = job.missing(share := everyone[rank::ranks])
    whose = f" on the first of {ranks} ranks" * (ranks > 1)
    say(f"Features{whose}: {len(share) - len(pending)} clips are cached, {len(pending)} to extract.")
    if len(pending) > SAMPLE:
        sample = dict(list(pending.items())[:: -(-len(pending) // SAMPLE)])
        job.fill(sample, "Sampling")
        sizes = [job.size(*each) for each in sample.items() if each[0].id not in catalog.problems]
        pending = {each: wanted for each, wanted in pending.items() if each not in sample}
        require_space(ranks * len(pending) * float(np.mean(sizes or [0])))
    job.fill(pending)
    if ranks > 1:
        strategy.barrier()
        job.fill(job.missing(everyone))  # those that another rank could not read, to learn why
    return job.indices


@dataclass
class _Job:
    """Where each clip's features are kept, and how they are made."""

    catalog: Catalog
    source: JointSource
    backend: TorchBackend
    workers: int
    indices: dict[Extractor, FeatureIndex]

    def __post_init__(self) -> None:
        self.use_joints = {each for each in self.indices if each.uses_joints}
        self.opener = ClipOpener(self.source, self.catalog.listing.layout, bool(self.use_joints))
        self.recipes = {each: self._recipe(each) for each in self.indices}

    def _recipe(self, extractor: Extractor) -> str:
        """The precision counts only for an extractor that runs weights."""
        weights, precision = extractor.fingerprint(), self.backend.precision(extractor.backbones.values())
        return digest(to_spec(extractor), weights and [weights, precision], *own_code(type(extractor)))

    def entry(self, extractor: Extractor, recording: Recording) -> Path:
        metadata = self.catalog.metadata[recording.id]
        # Skeleton files are cut to the clip by the video's times, so the video counts for them too.
        joints = self.opener.estimating or [self.source.layout, metadata.skeleton, metadata.details]
        key = [self.recipes[extractor], metadata.video, joints if extractor in self.use_joints else None]
        return entry("features", key, ".npy")

    def size(self, recording: Recording, extractors: list[Extractor]) -> int:
        paths = [self.entry(each, recording) for each in extractors]
        paths.append(self.opener.pose_entry(self.catalog.metadata[recording.id].video))
        return sum(path.stat().st_size for path in paths if path.exists())

    def missing(self, recordings: Iterable[Recording]) -> Pending:
        """Index the entries that are there, and give those that are not."""
        pending: Pending = {}
        for recording in (each for each in recordings if each.id not in self.catalog.problems):
            for extractor, index in self.indices.items():
                if (shape := features_shape(cached := self.entry(extractor, recording), index.shape)) is None:
                    pending.setdefault(recording, []).append(extractor)
                elif shape[0]:
                    index.paths[recording.id], index.lengths[recording.id] = str(cached), shape[0]
                    index.shape = shape[1:]
        return pending

    def fill(self, pending: Pending, title: str = "Extracting") -> None:
        if not pending:
            return
        arguments = {each: (each, self.catalog.metadata[each.id].video, wanted) for each, wanted in pending.items()}
        on_gpu = self.backend.device.type != "cpu"
        if (workers := self.workers or on_gpu * cpu_count()) and any(each.video for each in pending):
            prepared = _prefetched([delayed(self.opener.prepare)(*each) for each in arguments.values()], workers)
            with progress() as bar:
                clips = iter(bar.track(zip(pending, prepared, strict=True), len(pending), description=title))
                while batch := dict(islice(clips, _BATCH if on_gpu else 1)):
                    self.catalog.set_aside({each.id: bad for each, bad in batch.items() if isinstance(bad, BadFile)})
                    self._save({each: inputs for each, inputs in batch.items() if not isinstance(inputs, BadFile)})
        else:

            def extract(recording: Recording) -> BadFile | None:
                inputs = self.opener.prepare(*arguments[recording])
                return inputs if isinstance(inputs, BadFile) else self._save({recording: inputs})  # type: ignore[func-returns-value]

            # A clip a core keeps all cores busy, and keeps a clip's rounding from depending on its batch.
            with library_threads(1):
                done = list(each_clip(title, extract, list(pending)))
            self.catalog.set_aside({each.id: bad for each, bad in done if bad})
        self.missing(pending)

    def _save(self, batch: dict[Recording, Any]) -> None:
        for recording, features in zip(batch, self.backend.extract(list(batch.values())), strict=True):
            for extractor, values in features.items():
                save_features(self.entry(extractor, recording), values)


def _prefetched(tasks: list[Any], workers: int) -> Iterator[Any]:
    """The results of loader processes. joblib alone would run ahead of a slow consumer without limit."""
    with Parallel(workers, return_as="generator", batch_size=1) as pool:
        for first in range(0, len(tasks), 16 * workers):
            yield from pool(tasks[first : first + 16 * workers])
