"""Running a finished run's models over a labelled dataset, through the feature cache."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning_fabric.strategies import SingleDeviceStrategy
from scipy.special import logit

from actrec.console import progress
from actrec.errors import ActrecError, BadFile, stored
from actrec.experiment.config import load_data, pairs
from actrec.features.cache import load_features
from actrec.features.clip import JointSource
from actrec.features.threads import library_threads
from actrec.inference.predictor import SAVE_ALIKE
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
    if given.keys() & {"data", "data.class_path"}:
        return load_data(None, overrides)
    saved = _stored_data(run)
    if "data.manifest" not in given and ("data.root" not in given or _is_own(run, saved, given["data.root"])):
        return load_data(_trusted(saved), overrides)
    source: JointSource = from_spec(run.manifest["joints"])
    layout = saved["init_args"].get("layout") if source.estimator else list(source.layout) or None
    return load_data({"class_path": _FOLDER, "init_args": {"layout": layout}}, overrides)


def _stored_data(run: Run) -> dict[str, Any]:
    """Only its plain settings, and not its estimator: the run holds that, and the parser would import its class."""
    with stored(run.config_file, yaml.YAMLError, AttributeError):
        data = yaml.safe_load(run.config_file.read_bytes())["data"]
        settings = {key: each for key, each in data["init_args"].items() if key.isidentifier() and key != "estimator"}
        return {"class_path": data["class_path"], "init_args": settings}


def _trusted(setting: Any) -> Any:
    """The parser imports whatever a `class_path` names, so each is first looked up as a run's classes are."""
    if isinstance(setting, dict) and "class_path" in setting:
        find_class(setting["class_path"])
    for each in setting.values() if isinstance(setting, dict) else setting if isinstance(setting, list) else ():
        _trusted(each)
    return setting


def _is_own(run: Run, saved: dict[str, Any], root: str) -> bool:
    clips = read_json(run.clips_file)["clips"]
    data = load_data(_trusted(saved), [f"--data.root={root}"])
    if saved["class_path"] == _FOLDER or data.synthetic:  # these would list any folder, or draw into it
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
    learnt = _kind(source.layout, source.spaces)
    for recording in with_joints:
        layout, offers = tuple((metadata := catalog.metadata[recording.id]).layout or ()), metadata.offers
        if (has := _kind(layout, offers)) != learnt or layout != source.layout:
            cause = f"its {has} differ from the {learnt} that the run learnt from"
            catalog.set_aside({recording.id: BadFile(str(recording.skeleton), cause, SAVE_ALIKE)})


def _kind(layout: Sequence[str], spaces: Collection[str]) -> str:
    return f"{len(layout)} joints in {' and '.join(each for each in ('2D', '3D') if f'{each} joints' in spaces)}"
