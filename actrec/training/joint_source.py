"""Where an experiment's joints come from, and which clips that leaves usable."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from actrec.errors import ActrecError, BadFile
from actrec.features.base import Extractor
from actrec.features.clip import JointSource
from actrec.pose.choice import choose_estimator
from actrec.pose.estimator import Estimator
from actrec.training.catalog import Catalog
from actrec.training.history import Content, Learnt, content_of

if TYPE_CHECKING:
    from actrec.training.data import ActionData


def choose_joints(data: "ActionData", catalog: Catalog) -> tuple[JointSource, set[str]]:
    """Where the joints come from, and the inputs that at least half of the clips then have."""
    offered, clips = catalog.offered(), len(catalog.recordings)
    if data.joints != "auto" and not offered["joints" if data.joints == "files" else "video"]:
        missing = "skeleton files" if data.joints == "files" else "videos"
        raise ActrecError(f"--data.joints is {data.joints}, but there are no {missing}. Use --data.joints=auto.")
    if data.estimator and (data.joints == "files" or not offered["video"]):
        cause = "--data.joints is files" if data.joints == "files" else "there are no videos"
        raise ActrecError(f"--data.estimator is given, but {cause}, so it would not be used. Leave it out.")
    asked = data.joints == "estimated" or data.estimator is not None
    estimate = asked or (data.joints == "auto" and offered["video"] > offered["joints"])
    if estimate and offered["joints"] and not asked:
        catalog.notes.append(
            f"Only {offered['joints']} of {clips} clips have a skeleton file, so joints are estimated."
        )
    if estimate:
        estimator = replace(choose_estimator(data.estimator), frames=data.pose_frames, people=data.people)
        source = JointSource(estimator.layout, estimator.spaces, estimator)
        offered = Counter(dict.fromkeys(["video", "joints", *source.spaces], offered["video"]))
    else:
        source = JointSource(catalog.listing.layout or (), tuple(sorted(offered.keys() - {"video", "joints"})))
    return source, {offer for offer, count in offered.items() if 2 * count >= clips}


def unusable_clips(catalog: Catalog, source: JointSource, extractors: Iterable[Extractor]) -> dict[str, BadFile]:
    """In a mix of videos and skeletons, the clips of the kind that no branch will read."""
    needs = [each.needs for each in extractors]
    problems = {}
    for recording in catalog.recordings:
        offers = set(catalog.metadata[recording.id].offers)
        if source.estimator:
            offers = {"video", "joints", *source.spaces} if recording.video else set()
        if not any(each <= offers for each in needs):
            has, lacks = ("video", "skeleton file") if recording.video else ("skeleton", "video")
            cause = f"it has only a {has}, and every branch needs the {lacks} that most clips have"
            problems[recording.id] = BadFile(str(recording.video or recording.skeleton), cause, f"Add its {lacks}")
    return problems


def note_learnt_poses(estimators: Iterable[Estimator | None], catalog: Catalog, tested: Iterable[str]) -> None:
    """Say so if a pose network was trained on clips that are tested, or on their groups."""
    learnt, ids = Learnt(Content(**clip) for each in estimators if each for clip in each.learnt), set(tested)
    if not learnt.clips:
        return
    contents = [content_of(recording, catalog) for recording in catalog.recordings if recording.id in ids]
    if known := sum(each in learnt for each in contents):
        catalog.notes.append(
            f"The pose network was trained on {known} of the {len(contents)} test clips. Its joints are better there "
            "than on new clips, so the scores may be too high."
        )
    if related := sum(each.group in learnt.groups and each not in learnt for each in contents):
        catalog.notes.append(
            f"{related} test clips share a group's name with clips that the pose network was trained on. "
            "If they show the same person or source, the scores may be too high."
        )
