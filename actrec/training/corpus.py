"""The clips that an experiment can use, and what their files offer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from joblib import Parallel, delayed

from actrec.console import progress
from actrec.errors import ActrecError, BadFile
from actrec.features.survey import Facts, SurveyIndex, by_files, survey
from actrec.records import Listing, Recording
from actrec.training.data import ActionData

Result = TypeVar("Result")


@dataclass
class Corpus:
    listing: Listing
    recordings: list[Recording]  # the readable ones
    facts: dict[str, Facts]
    problems: dict[str, BadFile]  # by clip id
    notes: list[str]

    def set_aside(self, problems: dict[str, BadFile]) -> None:
        self.problems |= problems
        self.recordings = [recording for recording in self.recordings if recording.id not in problems]

    def require_readable(self, skip: bool) -> None:
        if self.problems and not (skip and self.recordings):
            lines = "\n".join(f"  {problem}" for problem in dict.fromkeys(map(str, self.problems.values())))
            remedy = "Mend or remove them" + ", or leave them out with --data.skip_unreadable=true" * (not skip)
            raise ActrecError(f"{len(self.problems)} of the clips cannot be read:\n{lines}\n{remedy}.")

    def offered(self) -> Counter[str]:
        """How many clips offer each kind of input."""
        return Counter(offer for recording in self.recordings for offer in self.facts[recording.id].offers)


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


def gather(data: ActionData) -> Corpus:
    listing = data.find()
    corpus = Corpus(listing, [], {}, {}, list(listing.notes))
    bodiless, surveyed = 0, _survey_all(listing)
    for recording in listing.recordings:
        found = surveyed[recording.id]
        if isinstance(found, BadFile):
            corpus.problems[recording.id] = found
        elif data.drops_empty_skeletons and recording.skeleton and not found.has_body:
            bodiless += 1
        else:
            corpus.recordings.append(recording)
            corpus.facts[recording.id] = found
    if bodiless:
        corpus.notes.append(f"{bodiless} clips have no skeleton, and are left out as the protocol says.")
    corpus.set_aside(_odd_skeletons(corpus))
    return corpus


def _survey_all(listing: Listing) -> dict[str, Facts | BadFile]:
    index = SurveyIndex(listing.recordings, listing.layout)
    known = index.load()
    unknown = {clips[0]: clips for clips in by_files(listing.recordings) if any(c.id not in known for c in clips)}
    checked = each_clip("Checking", lambda clip: survey(unknown[clip], listing.layout), [*unknown]) if unknown else ()
    found: dict[str, Facts | BadFile] = {}
    for first, results in checked:
        for row, clip in enumerate(unknown[first]):
            found[clip.id] = results if isinstance(results, BadFile) else results[row]
    if learnt := {clip: each for clip, each in found.items() if isinstance(each, Facts)}:
        index.save(known | learnt)
    return known | found


def _odd_skeletons(corpus: Corpus) -> dict[str, BadFile]:
    """Skeleton files whose joints or coordinates differ from those of most."""
    kinds = {
        recording: (tuple(facts.layout), " and ".join(offer[:2] for offer in facts.offers if "D " in offer))
        for recording in corpus.recordings
        if (facts := corpus.facts[recording.id]).layout
    }
    if not kinds:
        return {}
    layout, space = Counter(kinds.values()).most_common(1)[0][0]
    corpus.listing = replace(corpus.listing, layout=corpus.listing.layout or layout)
    return {
        recording.id: BadFile(
            str(recording.skeleton),
            f"it has {len(kind[0])} joints in {kind[1]}, unlike the other files' {len(layout)} in {space}",
            "Save all skeletons in one form",
        )
        for recording, kind in kinds.items()
        if kind != (layout, space)
    }
