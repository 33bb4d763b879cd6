"""What class folders and manifests both give."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from actrec.records import Recording

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class UserClips:
    recordings: list[Recording] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)  # by id; empty if the user gave no split
    notes: list[str] = field(default_factory=list)


def composed(name: str) -> str:
    """Give one spelling to text that looks the same: macOS stores é as two characters."""
    return unicodedata.normalize("NFC", name)


def tidy(name: str) -> str:
    return " ".join(composed(name).split())


def spellings(names: Iterable[str], notes: list[str]) -> dict[str, str]:
    """Map names that differ only in case, width, a full stop or the invisible to the commonest of them."""

    def key(name: str) -> str:
        return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name))).casefold().rstrip(".")

    chosen: dict[str, str] = {}
    counts = Counter(names)
    for name, _ in counts.most_common():
        if chosen.setdefault(key(name), name) != name:
            notes.append(f"`{name}` is taken to be `{chosen[key(name)]}`.")
    return {name: chosen[key(name)] for name in counts}


def some(names: Iterable[object], limit: int = 5) -> str:
    """Name the first few, and count the rest."""
    listed = list(map(str, names))
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")
