"""Small frames for the end-to-end network to read, and the joints that teach its pose part."""

from dataclasses import dataclass

import numpy as np

from actrec.features.base import FrameExtractor, Inputs, Sample
from actrec.features.regions import Person
from actrec.pose.squares import Square
from actrec.pose.trainable.targets import as_fractions, make_targets


@dataclass(frozen=True, kw_only=True)
class SmallFrames(FrameExtractor):
    """(frames, size, size, 3) from 0 to 255: whole frames, with black bars to make them square."""

    size: int

    def prepare(self, sample: Sample) -> Inputs:
        squares = [Square.whole(*frame.rgb.shape[1::-1]).cut(frame.rgb, self.size) for frame in sample.frames]
        return {"features": np.array(squares, np.float16)}


@dataclass(frozen=True, kw_only=True)
class JointTargets(FrameExtractor):
    """(frames, joints, 7) in the frames that `SmallFrames` gives. A frame with no person is all unknown."""

    needs = frozenset({"video", "2D joints"})

    def prepare(self, sample: Sample) -> Inputs:
        rows = [frame.person and _targets_of(frame.person, frame.rgb) for frame in sample.frames]
        if not (found := [row for row in rows if row is not None]):
            return {}
        return {"features": np.array([np.zeros_like(found[0]) if row is None else row for row in rows], np.float16)}


def _targets_of(person: Person, rgb: np.ndarray) -> np.ndarray:
    world = None if person.world is None else person.world[None]
    targets = make_targets(person.layout, person.seen[None], person.points[None], world)
    return as_fractions(targets[0], *rgb.shape[1::-1])
