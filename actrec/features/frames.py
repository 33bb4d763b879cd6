"""A frame as extractors see it. A crop that one of them cuts, the others reuse."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from actrec.features.flow import flow_picture
from actrec.features.regions import Box, Person, Region, crop, find_box, surroundings
from actrec.layouts import Layout
from actrec.pose.anatomy import side_and_part
from actrec.records import Skeleton


@dataclass(eq=False)
class Frame:
    rgb: np.ndarray  # (H, W, 3) uint8
    person: Person | None
    following: np.ndarray | None = None  # a frame just after, for the flow
    interval: float = 0.0  # seconds from `rgb` to `following`
    _crops: dict[tuple, np.ndarray | None] = field(default_factory=dict)

    @cached_property
    def flow(self) -> np.ndarray:
        return flow_picture(self.rgb, self.rgb if self.following is None else self.following, self.interval)

    def box(self, region: Region) -> Box | None:
        return find_box(region, self.rgb, self.person)

    def crop(self, region: Region, size: int, flow: bool = False) -> np.ndarray | None:
        """A region of the picture or of its flow, as (size, size, 3) uint8. None if that part is out of sight."""
        if (key := (region, size, flow)) not in self._crops:
            self._crops[key] = crop(self.flow if flow else self.rgb, box, size) if (box := self.box(region)) else None
        return self._crops[key]


def isolate(frame: Frame, others: Sequence[Person | None]) -> Frame | None:
    """Cut the frame down to its person's surroundings, or a whole-frame branch would say the same of everyone."""
    if (person := frame.person) is None:
        return None
    if not any(others):
        return frame
    left, top, right, bottom = surroundings(frame.rgb, person, [each for each in others if each])
    if left >= right or top >= bottom:
        return None
    rgb, following = (each if each is None else each[top:bottom, left:right] for each in (frame.rgb, frame.following))
    moved = replace(person, points=person.points - (left, top), heat=person.heat - (left, top, 0))
    return Frame(np.ascontiguousarray(rgb), moved, following, frame.interval)


def find_person(skeleton: Skeleton, row: int, scale: np.ndarray) -> Person | None:
    """The main person in one row of a skeleton, with image coordinates times (x, y) `scale`."""
    seen = skeleton.confidence[0, row] > 0
    if skeleton.image is None or not seen.any():
        return None
    points = skeleton.image[0, row] * scale
    if skeleton.heat is None:
        heat = np.concatenate([points, seen[:, None]], -1)[:, None]
    else:
        heat = skeleton.heat[0, row] * np.append(scale, 1)
    world = None if skeleton.world is None else skeleton.world[0, row]
    return Person(plain_names(skeleton.layout), seen, points, heat, world)


@cache
def plain_names(layout: Layout) -> Layout:
    """Users' own names, such as "LWrist", as "left_wrist"."""
    return tuple("_".join(filter(None, side_and_part(name))) for name in layout)
