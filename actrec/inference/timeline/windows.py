"""Sliding windows over one person, or over the whole scene.

ticks     . . . . . . . . . . . . .     each is described once
windows   [-------]
              [-------]                 each familiar one votes for its ticks, most for those in its middle
                  [-------]
settled   ^ ^ ^ ^                       no later window will hold them, so they become segments
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from actrec.features.base import Extractor
from actrec.features.frames import Frame
from actrec.features.regions import Region
from actrec.inference.explain import AttentionMaps
from actrec.inference.probabilities import Probabilities
from actrec.inference.timeline.segments import Segment, Segmenter
from actrec.inference.timeline.threshold import leading
from actrec.records import Labels, Skeleton

_LOST = 0.7  # seconds without the person that end a stretch
_SHORTEST_STRETCH = 0.5  # seconds
_LEAP, _FASTEST = 0.25, 3.0  # body lengths that a person moves between two ticks: by error, and in a second


@dataclass(eq=False)
class Tick:
    """A frame that the model read."""

    seconds: float
    start: float  # of the time that it stands for
    frame: int  # its index in the source
    people: list[Skeleton | None]  # the main one first
    features: dict[Extractor, np.ndarray] = field(default_factory=dict)  # of the frame extractors that were due
    frames: dict[Extractor, Frame] = field(default_factory=dict)  # for those that read a window at once
    votes: np.ndarray | float = 0.0  # the weighted sum of its windows' probabilities
    weight: float = 0.0
    attention: AttentionMaps = field(default_factory=dict)
    regions: tuple[Region, ...] = ()  # that P-CNN read in the first window to hold this tick
    labels: dict[str, float] | None = None  # once it is settled

    def leading(self, labels: Labels) -> dict[str, float]:
        """What its windows vote for, before any threshold."""
        return leading(np.asarray(self.votes) / self.weight, labels) if self.weight else {}


@dataclass(frozen=True)
class Reading:
    """The newest window's result."""

    seconds: float  # of the window's last frame
    labels: dict[str, float]  # empty if it shows no known action


@dataclass(frozen=True)
class Rules:
    window: float  # seconds
    hop: float
    needs_person: bool
    classify: Callable[[Sequence[Tick]], Probabilities]
    labels: Labels
    threshold: float


class Subject:
    """No window reaches across a break: the person leaving, or leaping to another place as at a cut."""

    def __init__(self, rules: Rules, person: int | None) -> None:
        self.rules, self.segmenter = rules, Segmenter(person, rules.threshold)
        self.reading: Reading | None = None
        self.ticks: deque[Tick] = deque()
        self._seen: Tick | None = None  # the last tick with the person
        self._read = -math.inf  # when the last window ended

    @property
    def gone(self) -> bool:
        return not self.ticks

    def add(self, tick: Tick) -> list[Segment]:
        present, closed = any(tick.people) or not self.rules.needs_person, []
        if self._seen and self.rules.needs_person and _breaks(self._seen, tick):
            closed += self.flush(tick.start)
        if not present and self.gone:
            return closed + self._settle(tick)
        self.ticks.append(tick)
        if present:
            self._seen = tick
            # Ticks stay until a window has voted for them, however few frames a live source lets through.
            while tick.seconds - self.ticks[0].seconds >= self.rules.window and self.ticks[0].seconds <= self._read:
                closed += self._settle(self.ticks.popleft())
            filled = tick.seconds - self.ticks[0].seconds >= self.rules.window / 2
            if filled and tick.seconds - self._read >= self.rules.hop:
                self._vote(list(self.ticks))
        return closed

    def flush(self, end: float) -> list[Segment]:
        """Settle every tick. Nothing is labelled from `end` on."""
        if last := self._seen:
            ticks = [tick for tick in self.ticks if tick.seconds <= last.seconds]
            enough = min(_SHORTEST_STRETCH, self.rules.window / 2)
            if last.seconds > self._read and last.seconds - ticks[0].seconds >= enough:
                self._vote(ticks)
        closed = [segment for tick in self.ticks for segment in self._settle(tick)]
        self.ticks.clear()
        self._seen = self.reading = None
        return closed + self.segmenter.add(end, {})

    def _vote(self, ticks: list[Tick]) -> None:
        self._read, answer = ticks[-1].seconds, self.rules.classify(ticks)
        probabilities = None if answer.unfamiliar else answer.fused
        labels = {} if probabilities is None else leading(probabilities, self.rules.labels)
        self.reading = Reading(self._read, {name: p for name, p in labels.items() if p >= self.rules.threshold})
        if probabilities is not None:
            for tick, weight in zip(ticks, np.hanning(len(ticks) + 2)[1:-1] * len(ticks), strict=True):
                tick.votes, tick.weight = tick.votes + weight * probabilities, tick.weight + weight

    def _settle(self, tick: Tick) -> list[Segment]:
        labels = tick.leading(self.rules.labels)
        closed = self.segmenter.add(tick.start, labels)
        tick.labels = {name: score for name, score in labels.items() if self.segmenter.holds(name)}
        return closed


def _breaks(before: Tick, now: Tick) -> bool:
    seconds, one, other = now.seconds - before.seconds, before.people[0], now.people[0]
    if not any(now.people):
        return seconds > _LOST
    if one is None or other is None or not (both := (one.confidence > 0) & (other.confidence > 0)).any():
        return False
    first, second = (np.asarray(each.world if each.image is None else each.image)[both] for each in (one, other))
    length = max(np.ptp(points, axis=0).max() for points in (first, second))
    return bool(np.linalg.norm(np.median(second - first, axis=0)) > (_LEAP + _FASTEST * seconds) * length)
