"""The clips that an experiment can use, and what their files offer."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from joblib import Parallel, delayed

from actrec.console import progress
from actrec.errors import ActrecError, BadFile
from actrec.features.base import Extractor
from actrec.features.extract import JointSource
from actrec.features.survey import Facts, survey
from actrec.layouts import BLAZEPOSE33
from actrec.pose.blazepose import BlazePose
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
    bodiless = 0
    for recording, found in each_clip("Checking", lambda each: survey(each, listing.layout), listing.recordings):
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


def choose_joints(data: ActionData, corpus: Corpus) -> tuple[JointSource, set[str]]:
    """Where the joints come from, and the inputs that at least half of the clips then have."""
    offered, clips = corpus.offered(), len(corpus.recordings)
    if data.joints != "auto" and not offered["joints" if data.joints == "files" else "video"]:
        missing = "skeleton files" if data.joints == "files" else "videos"
        raise ActrecError(f"--data.joints is {data.joints}, but there are no {missing}. Use --data.joints=auto.")
    estimate = data.joints == "estimated" or (data.joints == "auto" and offered["video"] > offered["joints"])
    if estimate and offered["joints"] and data.joints == "auto":
        corpus.notes.append(f"Only {offered['joints']} of {clips} clips have a skeleton file, so joints are estimated.")
    if estimate:
        source = JointSource(BLAZEPOSE33, estimator=BlazePose(frames=data.pose_frames, people=data.people))
        offered = Counter(dict.fromkeys(["video", "joints", "2D joints", "3D joints"], offered["video"]))
    else:
        source = JointSource(corpus.listing.layout or (), tuple(sorted(offered.keys() - {"video", "joints"})))
    return source, {offer for offer, count in offered.items() if 2 * count >= clips}


def unusable_clips(corpus: Corpus, source: JointSource, extractors: Iterable[Extractor]) -> dict[str, BadFile]:
    """In a mix of videos and skeletons, the clips of the kind that no branch will read."""
    needs = [each.needs for each in extractors]
    problems = {}
    for recording in corpus.recordings:
        offers = set(corpus.facts[recording.id].offers)
        if source.estimator:
            offers = {"video", "joints", *source.spaces} if recording.video else set()
        if not any(each <= offers for each in needs):
            has, lacks = ("video", "skeleton file") if recording.video else ("skeleton", "video")
            cause = f"it has only a {has}, and every branch needs the {lacks} that most clips have"
            problems[recording.id] = BadFile(str(recording.video or recording.skeleton), cause, f"Add its {lacks}")
    return problems
