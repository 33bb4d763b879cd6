"""When a window shows no known action. It is settled on the validation scores that a run saved."""

from dataclasses import dataclass

import numpy as np
import torch

from actrec.inference.checkpoints import UnpackedRun
from actrec.inference.probabilities import actions
from actrec.inference.recognizer import Recognizer
from actrec.records import Labels
from actrec.scores import stack
from actrec.storage.files import read_json

_UNVALIDATED = 0.5
_KEPT = 0.95  # of the right labels of validation clips
# A window scores lower than the whole clips of validation, so only background clips may ask for much.
_HIGHEST, _HIGHEST_FOR_BACKGROUND = 0.7, 0.9
_PERSON_SHARE = 0.95  # of validation clips that must show a person, for an action to need one


@dataclass(frozen=True)
class Validation:
    """The validation clips of the folds in use. Those of other folds hold these folds' test clips."""

    probabilities: np.ndarray  # (clips, classes)
    targets: np.ndarray  # (clips, classes), 0 or 1
    needs_person: bool

    @classmethod
    def of(cls, recognizer: Recognizer) -> "Validation":
        run, labels, branches = recognizer.run, recognizer.labels, recognizer.ensemble.branches
        of_people = [bool(recognizer.extractors[branch].needs - {"video"}) for branch in branches]
        if isinstance(run, UnpackedRun):  # a checkpoint holds no scores
            return cls(none := np.empty((0, len(labels.names))), none, any(of_people))
        truth = {clip["id"]: clip["labels"] for clip in read_json(run.clips_file)["clips"]}
        logits, targets, answers = [], [], []
        for fold, model in zip(recognizer.folds, recognizer.ensemble.models, strict=True):
            ids, saved = stack([run.scores(fold, branch, "val") for branch in branches])
            stacked = torch.from_numpy(saved)
            answers.append(~stacked.isnan().any(-1))
            logits.append(model.blend(stacked, answers[-1]).detach())
            targets.append(labels.encode([truth[clip] for clip in ids]))
        fused, hot = torch.cat(logits), np.concatenate(targets)
        probabilities = (fused.sigmoid() if labels.multilabel else fused.softmax(-1)).nan_to_num(0).numpy()
        shows_person = torch.cat(answers)[:, of_people].any(1).numpy()[hot[:, actions(labels)].any(1)]
        needs_person = any(of_people) and shows_person.sum() >= _PERSON_SHARE * len(shows_person)
        return cls(probabilities, hot, bool(needs_person))


def candidates(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    """Which of (..., classes) would be labels with no threshold."""
    leads = np.arange(len(labels.names)) == probabilities.argmax(-1)[..., None]
    return actions(labels) & (leads | labels.multilabel)


def leading(probabilities: np.ndarray, labels: Labels) -> dict[str, float]:
    return {labels.names[i]: float(probabilities[i]) for i in np.flatnonzero(candidates(probabilities, labels))}


def choose_threshold(probabilities: np.ndarray, targets: np.ndarray, labels: Labels) -> float:
    """The higher of two thresholds on (clips, classes) probabilities.

    One has the best F1, where a label on a background clip is a false one. Without such clips nothing speaks
    for unknown actions, so the other is as high as can be while nearly all right labels are kept.
    """
    offered = candidates(probabilities, labels)
    order = np.argsort(-probabilities[offered], kind="stable")
    scores, right = probabilities[offered][order], targets[offered][order] > 0
    if not right.any():
        return _UNVALIDATED
    best = (right.cumsum() / (np.arange(1, len(right) + 1) + targets[:, actions(labels)].sum())).argmax()
    separating = scores[best : best + 2].mean() if best + 1 < len(scores) else 0
    highest = _HIGHEST_FOR_BACKGROUND if targets[:, ~actions(labels)].any() else _HIGHEST
    return float(max(min(separating, highest), min(np.quantile(scores[right], 1 - _KEPT), _HIGHEST)))
