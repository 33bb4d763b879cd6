"""Where an experiment's joints come from, and which clips that leaves usable."""

from collections import Counter
from collections.abc import Iterable

from actrec.errors import ActrecError, BadFile
from actrec.features.base import Extractor
from actrec.features.extract import JointSource
from actrec.layouts import BLAZEPOSE33
from actrec.pose.blazepose import BlazePose
from actrec.training.corpus import Corpus
from actrec.training.data import ActionData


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
