"""From the labels of moments to labelled stretches of time."""

from dataclasses import dataclass

SHORTEST = 0.35  # seconds: a shorter segment is dropped, and a shorter gap inside one is closed


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    label: str
    score: float  # the label's mean probability
    person: int | None  # None unless each person is labelled


@dataclass
class _Open:
    start: float
    end: float | None = None  # None while it goes on
    total: float = 0.0
    count: int = 0
    peak: float = 0.0


class Segmenter:
    """Follows each class on its own, so a multi-label run gives segments that overlap.

    A segment must reach the threshold once. It lasts while its label keeps half of that, because the windows
    at its ends also hold the neighbouring actions.
    """

    def __init__(self, person: int | None, threshold: float) -> None:
        self.person, self.threshold = person, threshold
        self._open: dict[str, _Open] = {}

    def add(self, seconds: float, labels: dict[str, float]) -> list[Segment]:
        """These labels hold from `seconds` on. Give the segments that are now known to be over."""
        labels = {label: score for label, score in labels.items() if score >= self.threshold / 2}
        for label, each in self._open.items():
            if label not in labels and each.end is None:
                each.end = seconds
        closed = self.expire(seconds)
        for label, score in labels.items():
            each = self._open.setdefault(label, _Open(seconds))
            each.end, each.total, each.count = None, each.total + score, each.count + 1
            each.peak = max(each.peak, score)
        return closed

    def holds(self, label: str) -> bool:
        """Whether a segment of this label is going on, and has reached the threshold."""
        each = self._open.get(label)
        return each is not None and each.end is None and each.peak >= self.threshold

    def expire(self, seconds: float) -> list[Segment]:
        closed = []
        for label, each in list(self._open.items()):
            if each.end is not None and seconds - each.end >= SHORTEST:
                del self._open[label]
                if each.end - each.start >= SHORTEST and each.peak >= self.threshold:
                    start, end, score = round(each.start, 3), round(each.end, 3), round(each.total / each.count, 4)
                    closed.append(Segment(start, end, label, score, self.person))
        return closed
