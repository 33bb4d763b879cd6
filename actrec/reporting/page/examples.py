"""The most confident mistakes and some successes, as strips of frames that are kept in the run."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from actrec.errors import ActrecError
from actrec.inference.explain import frame_strip
from actrec.inference.recognizer import Recognizer
from actrec.readers.video.pixels import resize
from actrec.records import Recording
from actrec.reporting.analysis import Analysis
from actrec.storage.files import atomic, digest

FRAMES = 4
_HEIGHT = 220


@dataclass(frozen=True)
class Example:
    row: int  # among the analysis's test clips
    strip: Path | None
    problem: str = ""  # why there is no strip


def choose(analysis: Analysis, count: int) -> list[int]:
    """Two thirds are mistakes, if there are enough. The successes are each of another class."""
    count = max(count, 0)
    answered = np.flatnonzero(np.isfinite(analysis.confidence))
    ranked = answered[np.argsort(-analysis.confidence[answered], kind="stable")].tolist()
    mistakes = [row for row in ranked if not analysis.right[row]][: count - count // 3]
    best: dict[str | None, int] = {}
    for row in ranked:
        if analysis.right[row]:
            best.setdefault(analysis.answers[analysis.main][row], row)
    return [*mistakes, *best.values()][:count]


def make_examples(analysis: Analysis, count: int) -> list[Example]:
    """Each strip is drawn once, by the model of the fold that tested the clip."""
    recognizer = cache(partial(Recognizer, analysis.run))

    def example(row: int) -> Example:
        clip, fold = analysis.outcome.clips[analysis.ids[row]], analysis.fold_of[row]
        path = analysis.run.root / "examples" / f"{digest(fold, clip['id'])[:12]}.jpg"
        if not path.is_file():
            video, skeleton = (clip[key] and Path(clip[key]) for key in ("video", "skeleton"))
            recording = Recording(clip["id"], video=video, skeleton=skeleton, start=clip["start"], end=clip["end"])
            try:
                _save(frame_strip(recognizer(fold), recording, FRAMES), path)
            except (ActrecError, OSError) as error:
                return Example(row, None, str(error))
        return Example(row, path)

    return [example(row) for row in choose(analysis, count)]


def _save(frames: list[np.ndarray], path: Path) -> None:
    """Side by side."""
    height, width = frames[0].shape[:2]
    size = round(width * _HEIGHT / height), _HEIGHT
    strip = np.hstack([resize(frame, size) for frame in frames])
    with atomic(path) as scratch:
        Image.fromarray(strip).save(scratch, quality=85, subsampling=0)
