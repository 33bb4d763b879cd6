"""Folds and validation clips. Groups stay whole in all of them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from actrec.errors import ActrecError
from actrec.features.cache import load_features
from actrec.features.clip import JointSource
from actrec.partition import partition
from actrec.records import Fold, Labels
from actrec.training.catalog import Catalog
from actrec.training.duplicates import Colours, exact_copies, merge, near_copies
from actrec.training.extraction import ONE_CPU, Strategy, extract_all

FOLDS = 5
CROSS_VALIDATE_UP_TO = 500  # clips; a larger set is held out once


@dataclass(frozen=True)
class Splits:
    labels: Labels
    row: dict[str, int]  # of each clip id, in the two arrays
    targets: np.ndarray  # (clips, classes)
    groups: np.ndarray  # (clips,)
    folds: list[Fold]
    dealt: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each fold's training clips, before any is lost

    def rows(self, ids: Sequence[str]) -> list[int]:
        return [self.row[clip] for clip in ids]

    def classes_in(self, ids: Sequence[str]) -> int:
        return int(self.targets[self.rows(ids)].any(0).sum())

    def deal(self, ids: Sequence[str], parts: int) -> list[Fold]:
        """A fold for each part of the clips, which is its test set."""
        part = partition(self.groups[self.rows(ids)], self.targets[self.rows(ids)], parts)
        clips = np.array(ids, object)
        return [Fold(f"{k + 1}", tuple(clips[part != k]), tuple(clips[part == k])) for k in np.unique(part)]

    def without(self, clips: Container[str]) -> "Splits":
        """The others stay where they are. A fold that this leaves with no training or test clip is dropped."""

        def kept(ids: Sequence[str]) -> tuple[str, ...]:
            return tuple(clip for clip in ids if clip in self.row and clip not in clips)

        folds = [Fold(fold.name, kept(fold.train), kept(fold.test), kept(fold.val)) for fold in self.folds]
        if not (folds := [fold for fold in folds if fold.train and fold.test]):
            raise ActrecError(
                "The clips cannot be split into training and test clips: all are in one group or on one side. "
                "Add clips of another person or source."
            )
        return replace(self, folds=folds)

    def validation_rounds(self, fold: Fold, parts: int) -> list[Fold]:
        """The fold with its validation clips chosen, in each way, the best first. Only training labels are read."""
        if fold.val:
            return [fold]
        rounds, left = [], set(fold.train)
        for inner in self.deal(self.dealt.get(fold.name, fold.train), parts):
            # A class that the rest lack cannot be answered, and would only blunt the temperatures.
            learnt = self.targets[self.rows(inner.train)].any(0)
            val = tuple(clip for clip in inner.test if not self.targets[self.row[clip], ~learnt].any())
            if inner.train and val:
                rounds.append(replace(fold, train=inner.train, val=val))
        rounds.sort(key=lambda each: (-self.classes_in(each.train), len(each.val) > len(each.train)))
        kept = ([tuple(clip for clip in ids if clip in left) for ids in (each.train, each.val)] for each in rounds)
        return [replace(fold, train=train, val=val) for train, val in kept if train and val]


def split_clips(catalog: Catalog, skip_unreadable: bool, strategy: Strategy = ONE_CPU) -> Splits:
    """Follow the protocol's folds, or make some, from the data alone. Without groups, clips are compared by colour."""
    paths = {}
    if catalog.offered()["video"] and any(recording.group is None for recording in catalog.recordings):
        paths = extract_all(catalog, [Colours()], JointSource(()), strategy)[Colours()].paths
        catalog.require_readable(skip_unreadable)
    colours = {clip: load_features(path)[0].astype(np.float32) for clip, path in paths.items()}
    ids = [recording.id for recording in catalog.recordings]
    labels = catalog.listing.labels
    targets = labels.encode([recording.labels for recording in catalog.recordings])
    splits = Splits(labels, {clip: row for row, clip in enumerate(ids)}, targets, np.arange(len(ids)), [])
    splits = replace(splits, groups=_groups(catalog, splits, colours))
    if (folds := catalog.listing.folds) is None:
        folds = splits.deal(ids, FOLDS)
        if len(ids) > CROSS_VALIDATE_UP_TO:
            folds = [min(folds, key=lambda f: (-splits.classes_in(f.train), abs(len(f.test) - len(ids) / FOLDS)))]
        how = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else f"{len(folds[0].test)} clips are held out"
        catalog.notes.append(f"No split was given: {how}, keeping {len(set(splits.groups))} groups whole.")
    splits = replace(splits, folds=folds).without(())
    _require_learnable(splits)
    _note_unlearnable(catalog, splits)
    return replace(splits, dealt={fold.name: fold.train for fold in splits.folds})


def require_two_classes(catalog: Catalog) -> None:
    present = sorted({label for recording in catalog.recordings for label in recording.labels})
    if len(present) < 2:
        raise ActrecError(f"The only class is {', '.join(present)}. Add clips of at least one more class.")


def _require_learnable(splits: Splits) -> None:
    """As with one clip a class, where each fold would learn only the classes that it does not test."""
    sides = ([splits.targets[splits.rows(ids)].any(0) for ids in (fold.train, fold.test)] for fold in splits.folds)
    if not splits.labels.multilabel and not any((learnt & tested).any() for learnt, tested in sides):
        raise ActrecError(
            "No class has both a training and a test clip. Give each class clips from two sources, "
            "or use `actrec zero-shot`, which needs none."
        )


def _groups(catalog: Catalog, splits: Splits, colours: dict[str, np.ndarray]) -> np.ndarray:
    copy_of = {clip: clips[0] for clips in exact_copies(catalog.metadata) for clip in clips}
    given = [recording.group for recording in catalog.recordings]
    # A fixed test set takes no part, so that it cannot sway the validation split.
    tested = {clip for fold in catalog.listing.folds or () for clip in fold.test}
    compared = [clip for clip in splits.row if clip in colours and clip not in tested]
    alike: dict[str, int] = {}
    if None in given and compared:
        found, relinked = near_copies(np.stack([colours[c] for c in compared]), splits.targets[splits.rows(compared)])
        alike = dict(zip(compared, found, strict=True))
        catalog.notes.append(
            f"No groups were given, so clips that look alike in their colours are kept on one side"
            f": {len(compared)} clips form {len(set(found))} groups."
        )
        if relinked:
            catalog.notes.append(
                f"{relinked} clips look too alike to split so, as from one camera, and were linked more strictly. "
                "If they share a source or a person, the scores are too high: give --data.group_pattern."
            )
    elif None in given and catalog.listing.folds is None:
        catalog.notes.append(
            "No groups were given, so only exact copies are kept on one side. If one person or source gave "
            "several clips, the scores are too high: give --data.group_pattern."
        )
    copies = [None if clip in tested else copy_of.get(clip) for clip in splits.row]
    return merge(len(given), given, copies, map(alike.get, splits.row))


def _note_unlearnable(catalog: Catalog, splits: Splits) -> None:
    unseen = np.zeros(len(splits.labels.names), bool)
    for fold in splits.folds:
        unseen |= splits.targets[splits.rows(fold.test)].any(0) & ~splits.targets[splits.rows(fold.train)].any(0)
    if unseen.any():
        names = ", ".join(np.array(splits.labels.names)[unseen])
        catalog.notes.append(f"A fold tests {names} without a training clip of it. Add clips from another group.")
