"""Running a finished run's models over a labelled dataset, through the feature cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from lightning_fabric.strategies import SingleDeviceStrategy
from scipy.special import logit

from actrec.console import progress
from actrec.errors import ActrecError, BadFile
from actrec.experiment.config import load_data, pairs
from actrec.features.cache import load_features
from actrec.features.clip import JointSource
from actrec.features.threads import library_threads
from actrec.inference.probabilities import Probabilities
from actrec.inference.recognizer import Recognizer
from actrec.runs import Run
from actrec.scores import Scores
from actrec.storage.files import read_json
from actrec.storage.imports import find_class
from actrec.storage.specs import from_spec
from actrec.training.catalog import Catalog, each_clip
from actrec.training.data import ActionData
from actrec.training.extraction import extract_all
from actrec.training.history import content_of
from actrec.training.joint_source import note_learnt_poses
from actrec.training.metadata import parsed_skeleton
from actrec.training.opener import ClipOpener

_FOLDER = "data_modules.Folder"
_SET_BY_THE_RUN = ("data.joints", "data.estimator", "data.pose_frames", "data.people", "data.fold")


def choose_data(run: Run, overrides: Sequence[str]) -> ActionData:
    """The run's own data module where the overrides point at its dataset, and else that of users' folders."""
    given = {key.replace(".init_args", ""): value for key, value in pairs(overrides)}
    for key in given:
        if key in _SET_BY_THE_RUN or key.partition(".")[0] != "data":
            raise ActrecError(f"--{key} cannot be changed for a finished run. Only say where and how the data lies.")
    stored = yaml.safe_load(run.config_file.read_bytes())["data"]
    stored["init_args"].pop("estimator", None)  # the run holds its own, and the parser would import one named here
    if given.keys() & {"data", "data.class_path"}:
        return load_data(None, overrides)
    if "data.manifest" not in given and ("data.root" not in given or _is_own(run, stored, given["data.root"])):
        return _load_stored(stored, overrides)
    source: JointSource = from_spec(run.manifest["joints"])
    layout = stored["init_args"].get("layout") if source.estimator else list(source.layout) or None
    return load_data({"class_path": _FOLDER, "init_args": {"layout": layout}}, overrides)


def _load_stored(stored: dict[str, object], overrides: Sequence[str]) -> ActionData:
    """The parser imports whatever a `class_path` names, so each is first looked up as a run's classes are."""
    find_class(stored.get("class_path") if isinstance(stored, dict) else None)
    _find_classes(stored)
    return load_data(stored, overrides)


def _find_classes(setting: object) -> None:
    if isinstance(setting, dict):
        if "class_path" in setting:
            find_class(setting["class_path"])
        setting = list(setting.values())
    if isinstance(setting, list):
        for each in setting:
            _find_classes(each)


def _is_own(run: Run, stored: dict[str, object], root: str) -> bool:
    clips = read_json(run.clips_file)["clips"]
    data = _load_stored(stored, [f"--data.root={root}"])
    if stored["class_path"] == _FOLDER or data.synthetic:  # these would list any folder, or draw into it
        home = Path(root).expanduser().resolve()
        return all(Path(clip["video"] or clip["skeleton"]).parent.resolve().is_relative_to(home) for clip in clips)
    try:
        return not {clip["id"] for clip in clips}.isdisjoint(each.id for each in data.find().recordings)
    except ActrecError:
        return False


def score_clips(recognizer: Recognizer, catalog: Catalog, skip_unreadable: bool) -> dict[str, Scores]:
    """Each branch's scores and the fusion's. Clips that turn out to be unreadable leave the catalog."""
    extractors, source = recognizer.extractors, recognizer.source
    if recognizer.reads_skeletons:
        _require_like_joints(catalog, source)
        catalog.set_aside(_other_axes(recognizer, catalog))
    elif catalog.recordings and not catalog.offered()["video"]:
        raise ActrecError("The data has only skeleton files, and this run learnt from videos. Give videos.")
    catalog.require_readable(skip_unreadable)
    long = _score_long_clips(recognizer, catalog)
    short = replace(catalog, recordings=[each for each in catalog.recordings if each.id not in long])
    found = extract_all(short, list(extractors.values()), source, SingleDeviceStrategy(recognizer.device))
    catalog.set_aside(short.problems)
    catalog.require_readable(skip_unreadable)

    ids, classes = tuple(recording.id for recording in catalog.recordings), recognizer.labels.names
    note_learnt_poses([source.estimator], catalog, ids)
    logits = {stage: np.full((len(ids), len(classes)), np.nan, np.float32) for stage in [*extractors, "fusion"]}
    with progress() as bar:
        for row, clip in enumerate(bar.track(ids, description="Scoring")):
            paths = {name: found[each].paths.get(clip) for name, each in extractors.items()}
            answer = long.get(clip) or recognizer.ensemble(
                {name: load_features(path) if path else np.empty(0) for name, path in paths.items()}
            )
            if answer.fused is not None:
                for stage, probabilities in (answer.branches | {"fusion": answer.fused}).items():
                    logits[stage][row] = logit(probabilities)
    return {stage: Scores(ids, classes, values) for stage, values in logits.items()}


def _score_long_clips(recognizer: Recognizer, catalog: Catalog) -> dict[str, Probabilities]:
    """By windows, as `predict` does. Their features are not cached."""
    long = [each for each in catalog.recordings if recognizer.is_long(catalog.metadata[each.id].seconds)]
    opener = ClipOpener(recognizer.source, catalog.listing.layout, recognizer.reads_skeletons)
    with library_threads(1):
        found = list(each_clip("Long clips", lambda c: recognizer.classify(opener.open(c, None)), long)) if long else []
    catalog.set_aside({each.id: result for each, result in found if isinstance(result, BadFile)})
    return {each.id: result for each, result in found if isinstance(result, Probabilities)}


def _other_axes(recognizer: Recognizer, catalog: Catalog) -> dict[str, BadFile]:
    """The run's own dataset is not checked, as it was scored in the axes that it has."""
    own = {digest for clip in read_json(recognizer.run.clips_file)["clips"] for digest in clip["digests"]}
    new = [each for each in catalog.recordings if not own.issuperset(content_of(each, catalog).digests)]
    refused = {}
    for path in {each.skeleton for each in new if each.skeleton}:
        try:
            recognizer.axes.check(parsed_skeleton(path, catalog.listing.layout), path)
        except BadFile as problem:
            refused[path] = problem
    return {each.id: refused[each.skeleton] for each in catalog.recordings if each.skeleton in refused}


def _require_like_joints(catalog: Catalog, source: JointSource) -> None:
    """Set aside the skeleton files that are not of the kind that the run learnt from."""
    with_joints = [recording for recording in catalog.recordings if recording.skeleton]
    if catalog.recordings and not with_joints:
        raise ActrecError(
            "This run learnt from skeleton files, and the data has none. "
            "Put one beside each video under the same name, or train with --data.joints=estimated."
        )
    if lacking := len(catalog.recordings) - len(with_joints):
        catalog.notes.append(f"{lacking} clips have no skeleton file, so the branches that need joints abstain.")
    for recording in with_joints:
        metadata = catalog.metadata[recording.id]
        kinds = [
            (tuple(metadata.layout or ()), set(metadata.offers) - {"video", "joints"}),
            (source.layout, set(source.spaces)),
        ]
        if kinds[0] != kinds[1]:
            has, learnt = (
                f"{len(layout)} joints in {' and '.join(sorted(s[:2] for s in spaces))}" for layout, spaces in kinds
            )
            cause = f"its {has} differ from the {learnt} that the run learnt from"
            catalog.set_aside(
                {recording.id: BadFile(str(recording.skeleton), cause, "Save it as the training files were")}
            )
