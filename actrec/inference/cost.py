"""What a prediction costs, part by part."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from actrec.features.clip import ClipReader
from actrec.features.threads import library_threads
from actrec.inference.recognizer import Recognizer
from actrec.records import Recording

MOST_CLIPS, _LEAST_CLIPS = 12, 3
_ENOUGH = 6.0  # seconds of measuring


def measure_cost(recognizer: Recognizer, recordings: Sequence[Recording]) -> dict[str, Any]:
    """The mean seconds a clip of each part of the work, with the branches that need it: on one core, or on the GPU."""
    clock = time.thread_time if recognizer.device.type == "cpu" else time.perf_counter
    timings: list[dict[tuple[str, ...], float]] = []
    with library_threads(1), threadpool_limits(1):
        _time_parts(recognizer, recordings[0], clock)  # loads the networks
        for recording in recordings[:MOST_CLIPS]:
            timings.append(_time_parts(recognizer, recording, clock))
            if len(timings) >= _LEAST_CLIPS and sum(sum(each.values()) for each in timings) > _ENOUGH:
                break
    parts = [
        {"branches": branches, "seconds": round(sum(each[branches] for each in timings) / len(timings), 5)}
        for branches in timings[0]
    ]
    return {"device": recognizer.device.type, "clips": len(timings), "parts": parts}


def cost_of(cost: dict[str, Any], branches: Collection[str]) -> float:
    """Seconds a clip. A part that several of the branches need counts once."""
    return round(sum(part["seconds"] for part in cost["parts"] if set(part["branches"]) & set(branches)), 4)


@torch.inference_mode()
def _time_parts(
    recognizer: Recognizer, recording: Recording, clock: Callable[[], float]
) -> dict[tuple[str, ...], float]:
    """The joints, each extractor with its decoding, and each branch's models of all folds."""
    seconds: dict[tuple[str, ...], float] = defaultdict(float)
    extractors, started = recognizer.extractors, clock()

    def lap(*branches: str) -> None:
        nonlocal started
        before, started = started, clock()
        seconds[branches] += started - before

    clip = ClipReader(recording, recognizer.source)
    if recognizer.uses_joints:
        _ = clip.skeleton
        lap(*(name for name, each in extractors.items() if each.uses_joints))
    for extractor in dict.fromkeys(extractors.values()):
        names = [name for name, each in extractors.items() if each == extractor]
        features = recognizer.features(ClipReader(recording, recognizer.source, clip.whole_skeleton), names)
        lap(*names)
        for name in names:
            for model in recognizer.ensemble.models:
                model.logits({name: features[name]})
            lap(name)
    return seconds
