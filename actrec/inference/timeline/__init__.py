"""Labelled segments from frames that come one at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from actrec.console import say
from actrec.errors import ActrecError, require_within
from actrec.features.base import Extractor, Sample
from actrec.features.batch import NO_FEATURES
from actrec.features.clip import MAX_SIDE
from actrec.features.flow import INTERVAL
from actrec.features.frames import Frame, find_person, isolate
from actrec.inference.explain import attention_branch, attention_maps, chosen_regions
from actrec.inference.people import Estimated, FindPeople, People, Recorded
from actrec.inference.probabilities import Probabilities
from actrec.inference.recognizer import Recognizer
from actrec.inference.timeline.segments import Segment
from actrec.inference.timeline.threshold import Validation, choose_threshold
from actrec.inference.timeline.windows import Reading, Rules, Subject, Tick
from actrec.pose.tracking import MAX_PEOPLE, check_frame
from actrec.readers.skeleton.arrays import MAX_FPS, MIN_FPS
from actrec.readers.video.pixels import Size, resize, shrink
from actrec.readers.video.stream import TimedFrame
from actrec.records import SKELETON_FPS, WINDOW_SHARE, Skeleton
from actrec.skeletons import assemble

WINDOWS = 0.2, 30.0  # the shortest and the longest, in seconds
_MOST_POSES = 12.0  # a second, so that the cost does not grow where the training clips were short
_HOPS, _SHORTEST_HOP = 5, 0.25  # windows that overlap, and seconds


@dataclass(frozen=True)
class Moment:
    frame: TimedFrame
    people: People | None  # None: the model skips this frame


class Metronome:
    """Says which of a rising series of times keep up a rate. A time may be `slack` seconds early."""

    def __init__(self, rate: float, slack: float) -> None:
        self.period, self.slack, self._due = 1 / rate, slack, -math.inf

    def beats(self, seconds: float) -> bool:
        if seconds < self._due - self.slack:
            return False
        self._due = (self._due if seconds < self._due + self.period else seconds) + self.period
        return True


class Timeline:
    """Give it each frame with `push`, and call `finish` after the last. Its memory does not grow.

    Args:
        recognizer: A loaded run.
        people: Label each person, and follow this many at most. None: one label for the scene.
        fps: The frame rate of what is pushed.
        window: The seconds that the model sees at once. None: three quarters of a typical training clip.
        threshold: The least probability of a label. None: the one that does best on the run's validation clips.
        label_unfamiliar: Also label time that is unlike the training clips.
        recorded: A skeleton file to take the joints from, in place of the estimator.
        explain: Work out the attention and the regions of each tick, for drawing.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        *,
        people: int | None = None,
        fps: float = 30.0,
        window: float | None = None,
        threshold: float | None = None,
        label_unfamiliar: bool = False,
        recorded: Recorded | None = None,
        explain: bool = False,
    ) -> None:
        limits = ("people", people, 1, MAX_PEOPLE), ("window", window, *WINDOWS), ("threshold", threshold, 0, 1)
        for name, value, least, most in (*limits, ("fps", fps, MIN_FPS, MAX_FPS)):
            require_within(name, least if value is None else value, least, most)
        self.recognizer, self.people, self.fps, self.explain = recognizer, people, fps, explain
        self._score = recognizer.ensemble if label_unfamiliar else recognizer.score
        _note_silent(recognizer)
        typical = float(np.clip(recognizer.clip_seconds, *WINDOWS))
        self.window = window or WINDOW_SHARE * typical
        validation = Validation.of(recognizer)
        if threshold is None:
            threshold = choose_threshold(validation.probabilities, validation.targets, recognizer.labels)
        self.threshold = threshold
        hop = min(max(self.window / _HOPS, _SHORTEST_HOP), self.window / 2)
        needs_person = validation.needs_person or people is not None

        estimator = recognizer.source.estimator
        self._slots: list[int | None] = [None] * (estimator.people if estimator else 2 if recorded else 1)
        self._find: FindPeople | None = recorded
        if not recorded and (recognizer.uses_joints or people):
            self._find = Estimated(recognizer, people or len(self._slots))

        self._extractors = [each for each in dict.fromkeys(recognizer.extractors.values()) if each.scope != "clip"]
        samplings = {each: each.sampling for each in self._extractors if each.sampling}
        spans = {"frame": typical, "window": self.window}  # the seconds that `count` frames are spread over
        rates = {each: sampling.fps or sampling.count / spans[each.scope] for each, sampling in samplings.items()}
        rates = {each: max(rate, samplings[each].multiple / self.window) for each, rate in rates.items()}
        poses = min(estimator.frames / typical if estimator else math.inf, _MOST_POSES)
        rate = max([SKELETON_FPS if recorded else poses if self._find else 0, *rates.values()])
        self._ticking = Metronome(rate, 0.001)
        self._sampling = {extractor: Metronome(each, 0.5 / rate) for extractor, each in rates.items()}
        slack = 0.25 / rate  # so that rounding never costs a whole tick
        self._rules = Rules(
            self.window - slack, hop - slack, needs_person, self._classify, recognizer.labels, threshold
        )
        self._flows = any(each.flow for each in samplings.values())

        self.ticks: dict[int | None, Tick] = {}  # each subject's newest
        self._subjects: dict[int | None, Subject] = {}
        self._held: Moment | None = None  # waiting for the next frame, for its flow
        self._last: TimedFrame | None = None
        self._ticked: float | None = None
        self._size: Size | None = None

    @property
    def current(self) -> dict[int | None, Reading]:
        """The newest window's labels, by person. Segments come later, once every window has voted."""
        return {person: each.reading for person, each in self._subjects.items() if each.reading}

    def push(self, rgb: np.ndarray, seconds: float | None = None) -> list[Segment]:
        """Take an (H, W, 3) uint8 RGB frame, and give the segments that it closes. Pass `seconds` if you skip any."""
        check_frame(rgb)
        if seconds is None:
            seconds = self._last.seconds + 1 / self.fps if self._last else 0.0
        if not math.isfinite(seconds) or (self._last and seconds < self._last.seconds):
            raise ActrecError(f"A frame is timed at {seconds} s. Give the frames in order, with rising times.")
        self._size = self._size or shrink((rgb.shape[1], rgb.shape[0]), MAX_SIDE)
        return self.take(self.observe(TimedFrame(seconds, self.fps, partial(resize, rgb, self._size))))

    def finish(self) -> list[Segment]:
        """Give the segments that are still open."""
        closed = self._release(None)
        for subject in self._subjects.values():
            assert self._last is not None
            closed += subject.flush(self._last.seconds + 1 / self._last.fps) + subject.segmenter.expire(math.inf)
        self._subjects.clear()
        return sorted(closed, key=lambda segment: segment.start)

    def observe(self, frame: TimedFrame) -> Moment:
        """The first half of `push`: the pose. It may run in another thread than the second."""
        if not self._ticking.beats(frame.seconds):
            return Moment(frame, None)
        frame.rgb  # noqa: B018  converted now, while the pixels are still the caller's to give
        return Moment(frame, self._find(frame) if self._find else {})

    def take(self, moment: Moment) -> list[Segment]:
        """The second half of `push`: the backbones and the networks."""
        frame, closed = moment.frame, []
        self._last = frame
        if self._held and (moment.people is not None or frame.seconds - self._held.frame.seconds > 0.75 * INTERVAL):
            closed += self._release(frame)
        if moment.people is not None:
            self._held = moment
            if not self._flows:
                closed += self._release(None)
        return closed

    def _release(self, following: TimedFrame | None) -> list[Segment]:
        moment, self._held = self._held, None
        if moment is None or moment.people is None:
            return []
        frame, people = moment.frame, moment.people
        start = frame.seconds if self._ticked is None else (self._ticked + frame.seconds) / 2
        self._ticked = frame.seconds
        casts: dict[int | None, list[Skeleton | None]] = {} if self.people else {None: self._seat(people)}
        if self.people:
            casts = {person: [people.get(person)] for person in [*self._subjects, *people] if person is not None}
        index = round(frame.seconds * frame.fps)
        self.ticks = {person: Tick(frame.seconds, start, index, cast) for person, cast in casts.items()}
        self._describe(frame, following)
        closed = []
        for person, tick in self.ticks.items():
            subject = self._subjects.setdefault(person, Subject(self._rules, person))
            closed += subject.add(tick)
            if subject.gone:
                closed += self._subjects.pop(person).segmenter.expire(math.inf)
        return closed

    def _seat(self, people: People) -> list[Skeleton | None]:
        """A person keeps their row of the scene's skeleton until they are gone and a newcomer needs it.

        The person who acts takes the first row from a bystander, also in the ticks that windows have yet to read.
        """
        newcomers = (track for track in people if track not in self._slots)
        self._slots = [track if track in people else next(newcomers, track) for track in self._slots]
        first = next(iter(people), None)
        if self._slots[0] in people and first in self._slots and (row := self._slots.index(first)):
            self._slots.insert(0, self._slots.pop(row))
            for tick in (tick for subject in self._subjects.values() for tick in subject.ticks):
                tick.people.insert(0, tick.people.pop(row))
        return [None if track is None else people.get(track) for track in self._slots]

    def _describe(self, frame: TimedFrame, following: TimedFrame | None) -> None:
        due = [each for each, metronome in self._sampling.items() if metronome.beats(frame.seconds)]
        if not due or frame.rgb is None:
            return
        size = np.array(frame.rgb.shape[1::-1])
        people = {
            tick: find_person(main, 0, size / main.image_size) if (main := tick.people[0]) else None
            for tick in self.ticks.values()
        }
        prepared = {}
        for tick, person in people.items():
            whole, others = Frame(frame.rgb, person), [other for other in people.values() if other is not person]
            if following:
                whole.following, whole.interval = following.rgb, following.seconds - frame.seconds
            own = isolate(whole, others) if others else whole
            if own and (any(tick.people) or not self._rules.needs_person):
                tick.frames = {each: own for each in due if each.scope == "window"}
                sample = Sample([own], tick.people[0])
                prepared[tick] = {each: each.inputs(sample) for each in due if each.scope == "frame"}
        for tick, found in zip(prepared, self.recognizer.backend.extract(list(prepared.values())), strict=True):
            tick.features = {each: values for each, values in found.items() if len(values)}

    def _window_features(self, ticks: Sequence[Tick]) -> dict[str, np.ndarray]:
        if skeleton := assemble([tick.people for tick in ticks]):
            frames, times = map(np.array, zip(*((tick.frame, tick.seconds) for tick in ticks), strict=True))
            skeleton = replace(skeleton, frames=frames, times=times)
        prepared, joined = {}, dict[Extractor, np.ndarray]()
        for each in self._extractors:
            if each.scope == "window":
                prepared[each] = each.inputs(Sample([t.frames[each] for t in ticks if each in t.frames], skeleton))
            elif rows := [tick.features[each] for tick in ticks if each in tick.features]:
                joined[each] = np.concatenate(rows)
        joined |= self.recognizer.backend.extract([prepared])[0]
        return {name: joined.get(each, NO_FEATURES) for name, each in self.recognizer.extractors.items()}

    def _classify(self, ticks: Sequence[Tick]) -> Probabilities:
        features = self._window_features(ticks)
        if self.explain and (regions := chosen_regions(self.recognizer, features)):
            for tick in ticks:
                tick.regions = tick.regions or regions
        if self.explain and (maps := attention_maps(self.recognizer, features)):
            cubes = attention_branch(self.recognizer)[1]
            times = np.array([tick.seconds for tick in ticks if cubes in tick.features])
            for tick in ticks:
                tick.attention = tick.attention or maps[np.abs(times - tick.seconds).argmin()]
        return self._score(features)


def _note_silent(recognizer: Recognizer) -> None:
    silent = [name for name, each in recognizer.extractors.items() if each.scope == "clip"]
    if len(silent) == len(recognizer.extractors):
        raise ActrecError(f"{', '.join(silent)} can only read whole clips. Use `actrec predict`, or train `realtime`.")
    if silent:
        say(f"The timeline goes without {', '.join(silent)}, which can only read whole clips.")
