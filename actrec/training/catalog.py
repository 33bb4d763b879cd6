"""The clips that an experiment can use, and what their files offer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from joblib import Parallel, delayed

from actrec.console import progress
from actrec.errors import ActrecError, BadFile
from actrec.records import Listing, Recording
from actrec.training.metadata import Metadata, MetadataIndex, by_files, read_metadata

if TYPE_CHECKING:
    from actrec.training.data import ActionData

Result = TypeVar("Result")


@dataclass
class Catalog:
    listing: Listing
    recordings: list[Recording]  # the readable ones
    metadata: dict[str, Metadata]
    problems: dict[str, BadFile]  # by clip id
    notes: list[str]

    def set_aside(self, problems: dict[str, BadFile]) -> None:
        if problems:
            self.problems |= problems
            self.recordings = [recording for recording in self.recordings if recording.id not in problems]

    def require_readable(self, skip: bool) -> None:
        if self.problems and not (skip and self.recordings):
            lines = "\n".join(f"  {problem}" for problem in dict.fromkeys(map(str, self.problems.values())))
            remedy = "Mend or remove them" + ", or leave them out with --data.skip_unreadable=true" * (not skip)
            raise ActrecError(f"{len(self.problems)} of the clips cannot be read:\n{lines}\n{remedy}.")

    def offered(self) -> Counter[str]:
        """How many clips offer each kind of input."""
        return Counter(offer for recording in self.recordings for offer in self.metadata[recording.id].offers)


def each_clip(
    title: str, work: Callable[[Recording], Result], recordings: Sequence[Recording]
) -> Iterator[tuple[Recording, Result | BadFile]]:
    """Run on a thread a core; decoders and networks release the interpreter's lock."""

    def attempt(recording: Recording) -> tuple[Recording, Result | BadFile]:
        try:
            return recording, work(recording)
        except BadFile as problem:
            return recording, problem.with_traceback(None)

    with progress() as bar:
        jobs = Parallel(-1, backend="threading", return_as="generator")(map(delayed(attempt), recordings))
        yield from bar.track(jobs, len(recordings), description=title)


def read_catalog(data: "ActionData") -> Catalog:
    listing = data.find()
    catalog = Catalog(listing, [], {}, {}, list(listing.notes))
    bodiless, described = 0, _read_all(listing)
    for recording in listing.recordings:
        found = described[recording.id]
        if isinstance(found, BadFile):
            catalog.problems[recording.id] = found
        elif data.drops_empty_skeletons and recording.skeleton and not found.has_body:
            bodiless += 1
        else:
            catalog.recordings.append(recording)
            catalog.metadata[recording.id] = found
    if bodiless:
        catalog.notes.append(f"{bodiless} clips have no skeleton, and are left out as the protocol says.")
    catalog.set_aside(_odd_skeletons(catalog))
    return catalog


def _read_all(listing: Listing) -> dict[str, Metadata | BadFile]:
    index = MetadataIndex(listing.recordings, listing.layout)
    known = index.load()
    unknown = {clips[0]: clips for clips in by_files(listing.recordings) if any(c.id not in known for c in clips)}
    checked = (
        each_clip("Checking", lambda clip: read_metadata(unknown[clip], listing.layout), [*unknown]) if unknown else ()
    )
    found: dict[str, Metadata | BadFile] = {}
    for first, results in checked:
        for row, clip in enumerate(unknown[first]):
            found[clip.id] = results if isinstance(results, BadFile) else results[row]
    if learnt := {clip: each for clip, each in found.items() if isinstance(each, Metadata)}:
        index.save(known | learnt)
    return known | found


def _odd_skeletons(catalog: Catalog) -> dict[str, BadFile]:
    """Skeleton files whose joints or coordinates differ from those of most."""
    kinds = {
        recording: (tuple(metadata.layout), " and ".join(offer[:2] for offer in metadata.offers if "D " in offer))
        for recording in catalog.recordings
        if (metadata := catalog.metadata[recording.id]).layout
    }
    if not kinds:
        return {}
    layout, space = Counter(kinds.values()).most_common(1)[0][0]
    catalog.listing = replace(catalog.listing, layout=catalog.listing.layout or layout)
    return {
        recording.id: BadFile(
            str(recording.skeleton),
            f"it has {len(kind[0])} joints in {kind[1]}, unlike the other files' {len(layout)} in {space}",
            "Save all skeletons in one form",
        )
        for recording, kind in kinds.items()
        if kind != (layout, space)
    }
