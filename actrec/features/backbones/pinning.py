"""Settling which weights an extractor's backbones have, before anything is extracted."""

from collections.abc import Mapping
from dataclasses import replace

from actrec.features.base import Extractor


def pinned(extractor: Extractor) -> Extractor:
    """With every backbone's weights fetched, and tied to those."""
    return replace(extractor, **{name: backbone.pinned() for name, backbone in extractor.backbones.items()})


def inherit_backbones(extractors: Mapping[str, Extractor], stored: Mapping[str, Extractor]) -> dict[str, Extractor]:
    """A backbone that a `stored` extractor has takes that one's pin and readout. Both are keyed by branch."""
    known = {(each.name, each.pretrained): each for other in stored.values() for each in other.backbones.values()}

    def inherit(branch: str, extractor: Extractor) -> Extractor:
        # A branch whose backbone has changed is refused next, and the error should name that change alone.
        earlier = next(iter(stored[branch].backbones.values()), None) if branch in stored else None
        for name, own in extractor.backbones.items():
            if like := known.get((own.name, own.pretrained), earlier):
                extractor = replace(extractor, **{name: own.like(like)})
        return extractor

    return {branch: inherit(branch, extractor) for branch, extractor in extractors.items()}
