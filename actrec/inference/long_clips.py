"""A clip that is much longer than the training clips. Frames spread over all of it would miss a brief action."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actrec.features.clip import MAX_SIDE, ClipReader, spread_times
from actrec.inference.probabilities import Probabilities, actions
from actrec.pose.estimator import Estimator
from actrec.readers.video import Video
from actrec.records import Labels, Skeleton
from actrec.skeletons import assemble

_NEARLY = 0.8  # of the best window's merit: the windows that are averaged
_FRAMES_AT_ONCE = 64


def windows(clip: ClipReader, seconds: float) -> list[tuple[float, float]]:
    """Starts and ends that cover the clip, and overlap by half or more. A pause with no frame has none."""
    spare = clip.duration - seconds
    starts = np.linspace(0, spare, math.ceil(2 * spare / seconds) + 1)
    if clip.recording.video:
        starts = starts[clip.video.at(starts + 0.99 * seconds) > clip.video.at(starts) - (starts == 0)]
    return [(start, start + seconds) for start in starts.tolist()]


def combine(answers: Sequence[Probabilities], labels: Labels) -> Probabilities:
    """The mean of the windows that show a known action most clearly: likely, and near the training clips.

    With several labels, each class takes its highest probability in a familiar window.
    """
    known = actions(labels)
    merits = [(each, each.fused[known].max() / (each.distance or 1)) for each in answers if each.fused is not None]
    if not merits:
        return Probabilities(None, {})
    best, most = max(merits, key=lambda pair: pair[1])
    chosen = [each for each, merit in merits if merit >= _NEARLY * most or (labels.multilabel and not each.unfamiliar)]
    pool = np.max if labels.multilabel else np.mean
    branches = {n: pool([each.branches[n] for each in chosen if n in each.branches], 0) for n in best.branches}
    return Probabilities(pool(np.array([each.fused for each in chosen]), 0), branches, best.distance)


def track_people(video: Video, estimator: Estimator, seconds: float) -> Skeleton:
    """Estimate `estimator.frames` poses every `seconds`. With several people, each track has a row of its own."""
    count = min(round(estimator.frames * video.duration / seconds), len(video))
    indices, tracker = np.unique(video.at(spread_times(video.duration, max(count, 1)))), estimator.tracker()
    found, rows = [], dict[int, int]()
    for some in np.split(indices, range(_FRAMES_AT_ONCE, len(indices), _FRAMES_AT_ONCE)):
        for rgb in video.read(some, MAX_SIDE):
            people = tracker.step(rgb)
            placed = {rows.setdefault(track, len(rows) * (estimator.people > 1)): s for track, s in people.items()}
            found.append([placed.get(row) for row in range(max(placed, default=0) + 1)])
    skeleton = assemble(found) or estimator.estimate([np.zeros_like(rgb)]).take(np.zeros(len(indices), int))
    return replace(skeleton, frames=indices, times=video.times[indices], image_size=(rgb.shape[1], rgb.shape[0]))
