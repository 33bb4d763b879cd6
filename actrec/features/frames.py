"""Frames as the video extractors see them. What one extractor works out, the others reuse."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from actrec.features.backbones import Backbone, Encode
from actrec.features.base import Extractor
from actrec.features.flow import flow_picture
from actrec.features.regions import Box, Person, Region, crop, find_box, surroundings
from actrec.layouts import Layout
from actrec.pose.anatomy import side_and_part
from actrec.records import Skeleton


@dataclass(frozen=True)
class Look:
    """One pass of a backbone over one region of a frame, or of its flow."""

    backbone: Backbone
    region: Region
    flow: bool = False


@dataclass(frozen=True)
class Seen:
    box: Box
    maps: np.ndarray  # (H, W, D)
    summary: np.ndarray  # (D,)


@dataclass(eq=False)
class Shot:
    rgb: np.ndarray
    person: Person | None
    following: np.ndarray | None = None  # a frame just after, for the flow
    interval: float = 0.0  # seconds from `rgb` to `following`
    seen: dict[Look, Seen | None] = field(default_factory=dict)

    @cached_property
    def flow(self) -> np.ndarray:
        return flow_picture(self.rgb, self.rgb if self.following is None else self.following, self.interval)


def look_at(shots: Sequence[Shot], looks: Sequence[Look], encode: Encode) -> None:
    """Fill in `shot.seen[look]`, with one batch for each backbone. A part that is out of sight gets None."""
    for backbone in dict.fromkeys(look.backbone for look in looks):
        pending = []
        for shot in dict.fromkeys(shots):
            for look in looks:
                if look.backbone == backbone and look not in shot.seen:
                    shot.seen[look] = None
                    if box := find_box(look.region, shot.rgb, shot.person):
                        pending.append((shot, look, box))
        if pending:
            crops = [crop(shot.flow if look.flow else shot.rgb, box, backbone.size) for shot, look, box in pending]
            for (shot, look, box), maps, summary in zip(pending, *encode(backbone, np.stack(crops)), strict=True):
                shot.seen[look] = Seen(box, maps, summary)


def isolate(shot: Shot, others: Sequence[Person | None]) -> Shot | None:
    """Cut the frame down to its person's surroundings, or a whole-frame branch would say the same of everyone."""
    if (person := shot.person) is None:
        return None
    if not any(others):
        return shot
    left, top, right, bottom = surroundings(shot.rgb, person, [each for each in others if each])
    if left >= right or top >= bottom:
        return None
    rgb, following = (each if each is None else each[top:bottom, left:right] for each in (shot.rgb, shot.following))
    moved = replace(person, points=person.points - (left, top), heat=person.heat - (left, top, 0))
    return Shot(np.ascontiguousarray(rgb), moved, following, shot.interval)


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


@dataclass(frozen=True, kw_only=True)
class FrameExtractor(Extractor):
    """Describes each frame on its own, so overlapping windows of a long video can share the work."""

    frames: int  # taken evenly in time
    fps: float | None = None  # take frames at this rate, and `frames` of them at most

    @property
    def looks(self) -> tuple[Look, ...]:
        raise NotImplementedError

    def describe_shot(self, shot: Shot) -> np.ndarray | None:
        """The features of a frame that has been looked at, or None to leave the frame out."""
        raise NotImplementedError

    @property
    def uses_joints(self) -> bool:
        return "2D joints" in self.needs or any(look.region != "frame" for look in self.looks)

    @property
    def most_frames(self) -> int:
        return self.frames

    def fingerprint(self) -> list[str]:
        return [look.backbone.fingerprint() for look in self.looks]

    def describe(self, shots: Sequence[Shot], encode: Encode) -> np.ndarray:
        if "2D joints" in self.needs:
            shots = [shot for shot in shots if shot.person is not None]
        look_at(shots, self.looks, encode)
        rows = [row for shot in shots if (row := self.describe_shot(shot)) is not None]
        return np.stack(rows).clip(-6e4, 6e4).astype(np.float16) if rows else np.empty(0, np.float16)
