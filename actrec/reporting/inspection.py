"""What a dataset holds, without training on it."""

from collections import Counter
from typing import Any

import numpy as np

from actrec.errors import ActrecError, BadFile
from actrec.readers.video import Video
from actrec.records import Fold
from actrec.reporting.tables import print_table
from actrec.training.catalog import Catalog, each_clip, read_catalog
from actrec.training.data import ActionData
from actrec.training.duplicates import exact_copies
from actrec.training.splits import require_two_classes, split_clips

_MOST_SHOWN = 12


def inspect_data(data: ActionData) -> dict[str, Any]:
    catalog = read_catalog(data)
    files = {recording.video: recording for recording in catalog.recordings if recording.video}
    checked = each_clip("Decoding", lambda each: Video(str(each.video)).check(), list(files.values())) if files else ()
    damaged = {recording.video: result for recording, result in checked if isinstance(result, BadFile)}
    catalog.set_aside({each.id: damaged[each.video] for each in catalog.recordings if each.video in damaged})

    recordings, folds = catalog.recordings, _folds(catalog)
    seconds = [catalog.metadata[each.id].seconds for each in recordings]
    copies = exact_copies({each.id: catalog.metadata[each.id] for each in recordings})
    per_class = Counter(label for each in recordings for label in each.labels)
    return {
        "clips": len(catalog.listing.recordings),
        "expected_clips": catalog.listing.expected_clips,
        "classes": list(catalog.listing.labels.names),
        "multilabel": catalog.listing.labels.multilabel,
        "per_class": {name: per_class[name] for name in catalog.listing.labels.names},
        "groups": dict(sorted(Counter(each.group for each in recordings if each.group is not None).items())),
        "splits": [{"fold": f.name, "train": len(f.train), "val": len(f.val), "test": len(f.test)} for f in folds],
        "seconds": dict(zip(("min", "median", "max"), np.percentile(seconds, [0, 50, 100]).round(2), strict=True))
        if seconds
        else {},
        "modalities": dict(catalog.offered()),
        "duplicates": copies,
        "problems": [{"path": str(p.path), "cause": p.cause, "remedy": p.remedy} for p in catalog.problems.values()],
        "notes": catalog.notes,
    }


def _folds(catalog: Catalog) -> list[Fold]:
    if not catalog.recordings:
        return []
    try:
        require_two_classes(catalog)
        return split_clips(catalog, skip_unreadable=True).folds
    except ActrecError as refusal:
        catalog.notes.append(f"Training would stop: {refusal}")
        return []


def print_inspection(found: dict[str, Any]) -> None:
    whole = f" of the dataset's {found['expected_clips']}" if found["clips"] < (found["expected_clips"] or 0) else ""
    title = f"{found['clips']} clips{whole} in {len(found['classes'])} classes{', multi-label' * found['multilabel']}"
    print_table(title, ["class", "clips"], found["per_class"].items())
    lines = [
        f"Groups: {_some([f'{name} ({count})' for name, count in found['groups'].items()])}",
        f"Seconds: {_some([f'{name} {value:g}' for name, value in found['seconds'].items()])}",
        f"Inputs: {_some([f'{name} ({count})' for name, count in found['modalities'].items()])}",
        f"Exact copies: {_some([' = '.join(clips) for clips in found['duplicates']])}",
        *found["notes"],
        f"Unreadable clips: {len(found['problems'])}",
        *(f"  {problem['path']}: {problem['cause']}. {problem['remedy']}." for problem in found["problems"]),
    ]
    print_table("Splits", ["fold", "train", "val", "test"], [split.values() for split in found["splits"]], lines)


def _some(items: list[str]) -> str:
    more = f", and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return (", ".join(items[:_MOST_SHOWN]) or "none") + more
