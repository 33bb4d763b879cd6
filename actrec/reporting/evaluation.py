"""A finished run's scores on labelled clips, with the clips that it has learnt from kept apart."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from actrec.errors import ActrecError
from actrec.inference.evaluation import choose_data, score_clips
from actrec.inference.recognizer import Recognizer
from actrec.metrics import measure, metric_name
from actrec.records import Labels, Recording
from actrec.reporting.classes import balanced_accuracy, class_scores
from actrec.reporting.results import row_names
from actrec.reporting.tables import print_scores
from actrec.runs import Run
from actrec.scores import Scores
from actrec.training.catalog import read_catalog
from actrec.training.history import Learnt, content_of, learnt_by_fold, match_classes


def evaluate(
    run: Run, overrides: Sequence[str], fold: int | None = None, check_axes: bool = True, branches: Sequence[str] = ()
) -> dict[str, Any]:
    recognizer = Recognizer(run, fold, check_axes=check_axes, branches=branches)
    by_fold, labels = learnt_by_fold(run), run.labels
    learnt = Learnt(clip for each in by_fold for clip in each.clips) if fold is None else by_fold[fold]
    data = choose_data(run, overrides)
    catalog = read_catalog(data)
    known = match_classes(catalog.listing.labels.names, labels.names)
    if not known:
        raise ActrecError(
            f"The data's classes ({', '.join(catalog.listing.labels.names)}) are none of the run's "
            f"({', '.join(labels.names)}). Rename them, or learn them with `actrec experiment --init_from`."
        )
    catalog.notes.clear()  # they are about splits for training
    scores = score_clips(recognizer, catalog, data.skip_unreadable)

    truth = {clip.id: {known[name] for name in clip.labels if name in known} for clip in catalog.recordings}
    named = [clip for clip in catalog.recordings if truth[clip.id] or not clip.labels]
    scored = [clip for clip in named if labels.multilabel or len(truth[clip.id]) == 1]
    contents = {clip.id: content_of(clip, catalog) for clip in scored}
    new = [clip for clip, content in contents.items() if content not in learnt]
    old = [clip for clip, content in contents.items() if content in learnt]

    notes = catalog.notes
    if len(named) > len(scored):
        notes.append(f"{len(named) - len(scored)} clips are not scored: the run names one class, and they have more.")
    if related := sum(contents[clip].group in learnt.groups for clip in new):
        notes.append(
            f"{related} of the new clips share a group's name with training clips. "
            "If they show the same person or source, the scores are too high."
        )
    if old and fold is None and len(by_fold) > 1:
        notes.append("A clip counts as trained on if any fold learnt from it. With --fold K, only that fold counts.")
    return {
        "name": run.manifest["name"],
        "metric": metric_name(labels),
        "fold": fold,
        "test_clips": len(new),
        **_figures(scores, new, truth, labels),
        "trained_on": {"clips": len(old), **_figures(scores, old, truth, labels), "ids": old},
        "unknown_classes": _unknown(catalog.recordings, known, scores["fusion"]),
        "synthetic": data.synthetic,
        "skipped": [{"path": str(bad.path), "cause": bad.cause} for bad in catalog.problems.values()],
        "notes": notes,
    }


def _figures(scores: dict[str, Scores], ids: list[str], truth: dict[str, set[str]], labels: Labels) -> dict[str, Any]:
    targets = labels.encode([list(truth[clip]) for clip in ids])
    chosen = {stage: each.select(ids) for stage, each in scores.items()}
    return {
        "scores": {
            stage: round(measure(each.logits, targets, labels), 6) if targets.any() else None
            for stage, each in chosen.items()
        },
        "balanced_accuracy": {
            stage: round(balanced_accuracy(each.logits, targets, labels), 6) if targets.any() else None
            for stage, each in chosen.items()
        },
        "classes": class_scores(chosen["fusion"].logits, targets, labels),
        "coverage": {stage: round(float(each.answered.mean()), 6) if ids else None for stage, each in chosen.items()},
    }


def _unknown(clips: Sequence[Recording], known: dict[str, str], fused: Scores) -> dict[str, Any]:
    """For each class that the run lacks, how many clips have it and what the run took them for."""
    found = {}
    for name in sorted({name for clip in clips for name in clip.labels} - known.keys()):
        scores = fused.select([clip.id for clip in clips if name in clip.labels])
        answers = Counter(scores.classes[index] for index in scores.logits[scores.answered].argmax(1))
        found[name] = {"clips": len(scores.ids), "taken_for": dict(answers.most_common())}
    return found


def print_evaluation(results: dict[str, Any]) -> None:
    old = results["trained_on"]
    columns = {
        f"new {results['metric']}": results["scores"],
        "balanced": results["balanced_accuracy"],
        "coverage": results["coverage"],
    }
    lines = ["The data is synthetic."] if results["synthetic"] else []
    if old["clips"]:
        columns["trained on"] = old["scores"]
        lines.append(f"The run has learnt from {old['clips']} of the clips. They are scored apart, and flatter it.")
    for name, unknown in results["unknown_classes"].items():
        taken = ", ".join(f"{label} {count}" for label, count in unknown["taken_for"].items()) or "nothing"
        lines.append(f"The run has no class {name}, so it is not scored. Its {unknown['clips']} clips got: {taken}.")
    lines += [f"Skipped {clip['path']}: {clip['cause']}." for clip in results["skipped"]]
    print_scores(
        "new clips",
        results,
        row_names(results, results["scores"].keys() - {"fusion"}),
        columns,
        lines + results["notes"],
    )
