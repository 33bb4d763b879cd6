"""Bones, mirror pairs and landmarks, worked out from the joints' names."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from actrec.layouts import Layout

Group = tuple[int, ...]  # joints that stand for their mean position

# Each part hangs from the one before it.
_CHAINS = (
    "pelvis spine thorax neck head nose eye ear",
    "head headtop",
    "nose mouth",
    "eye eyeinner",
    "eye eyeouter",
    "thorax shoulder arm elbow wrist hand index",
    "wrist pinky",
    "wrist thumb",
    "pelvis hip knee ankle foot toe",
    "ankle heel",
    "toe smalltoe",
)
_PARENT = {part: parent for chain in map(str.split, _CHAINS) for parent, part in pairwise(chain)}
_OTHER_NAMES = {
    "pelvis": "hips root hipcenter hipcentre centerhip midhip spinebase basespine waist",
    "spine": "spinemid midspine spinenavel torso",
    "thorax": "chest spinechest spineshoulder shouldercenter shouldercentre centershoulder",
    "arm": "upperarm",
    "elbow": "forearm lowerarm",
    "index": "handtip",
    "hip": "upleg upperleg thigh",
    "knee": "leg lowerleg shin calf",
    "toe": "toes toebase bigtoe footindex",
}
_SYNONYMS = {name: part for part, names in _OTHER_NAMES.items() for name in names.split()}
_KNOWN = {"pelvis", *_PARENT, *_SYNONYMS}
_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_OPPOSITE = {"left": "right", "right": "left", "": ""}
_MAIN_PARTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_MAX_MAIN = 21  # the distances between them grow with the square


@dataclass(frozen=True)
class Anatomy:
    """Indices into a layout. A landmark that the names do not give is empty."""

    parents: tuple[Group, ...]  # where each joint's bone starts; a root's is itself
    mirror: Group  # each joint's twin on the other side, or itself
    centre: Group  # the hip centre; without hips, the chest or all joints
    top: Group  # the upper end of the trunk
    spine: Group  # the first landmark above the hip centre
    left: Group  # the left hip, then the left shoulder
    right: Group
    main: Group  # the joints that outline the body, without the face and fingers
    limbs: Group  # the joints whose bones measure the body's size

    def mean(self, *groups: Group) -> np.ndarray:
        """The (groups, joints) matrix that gives each group's mean position; zero for an empty one."""
        matrix = np.zeros((len(groups), len(self.mirror)), np.float32)
        for row, group in zip(matrix, groups, strict=True):
            row[list(group)] = 1 / max(len(group), 1)
        return matrix

    @cached_property
    def bones(self) -> np.ndarray:
        """The (joints, joints) matrix that gives the vector from each joint's parent to the joint."""
        return np.eye(len(self.mirror), dtype=np.float32) - self.mean(*self.parents)

    @cached_property
    def from_bones(self) -> np.ndarray:
        """The (joints, joints) matrix that gives the joints' places about the hips from their bones."""
        inverse = np.linalg.pinv(self.bones, rtol=1e-5)
        return inverse - self.mean(self.centre) @ inverse

    @property
    def links(self) -> np.ndarray:
        """The symmetric (main, main) matrix of main joints that are joined through no other main joint."""
        joined = self.mean(*self.parents) > 0
        joined |= joined.T
        for joint in set(range(len(joined))) - set(self.main):
            joined |= np.outer(joined[joint], joined[joint])
        np.fill_diagonal(joined, False)
        return joined[np.ix_(self.main, self.main)].astype(np.float32)


def side_and_part(name: str) -> tuple[str, str]:
    """Read "LShoulder", "ShoulderLeft" or "l_shoulder" as ("left", "shoulder"). The side can be ""."""
    name = name.rpartition(":")[2]  # rigs put a namespace first
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", name)]
    side = next((_SIDES[word] for word in words if word in _SIDES), "")
    part = "".join(word for word in words if word not in _SIDES)
    if not side and part not in _KNOWN:
        for mark, meaning in _SIDES.items():
            for rest in (part.removeprefix(mark), part.removesuffix(mark)):
                if rest in _KNOWN:
                    return meaning, _SYNONYMS.get(rest, rest)
    return side, "pelvis" if (side, part) == ("", "hip") else _SYNONYMS.get(part, part)


@cache
def anatomy(layout: Layout) -> Anatomy:
    """A joint of unknown name hangs from the one listed before it, as fingers and tails are listed."""
    names = [side_and_part(name) for name in layout]
    everything = tuple(range(len(layout)))
    index = {name: joint for joint, name in enumerate(names) if names.count(name) == 1}

    def one(part: str, side: str = "") -> Group:
        return (index[side, part],) if (side, part) in index else ()

    def pair(part: str) -> Group:
        both = one(part, "left") + one(part, "right")
        return both if len(both) == 2 else ()

    hips, chest = one("pelvis") or pair("hip"), one("thorax") or pair("shoulder")

    def parent(joint: int) -> Group:
        side, part = names[joint]
        if part not in _KNOWN:
            before = [other for other in range(joint) if names[other][0] == side]
            return (before[-1],) if before else (joint,)
        while part := _PARENT.get(part, ""):
            if found := one(part, side) or {"pelvis": hips, "thorax": chest}.get(part) or one(part):
                return found
        return (joint,)

    parents = tuple(map(parent, everything))
    mirror = tuple(
        index.get((_OPPOSITE[side], part), joint) if (side, part) in index else joint
        for joint, (side, part) in enumerate(names)
    )
    across = pair("hip") + pair("shoulder")
    head = one("head") or one("nose") or one("headtop")
    main = head + tuple(joint for part in _MAIN_PARTS for joint in pair(part))
    if pair("hand") and not pair("wrist"):
        main += pair("hand")
    if pair("foot") and not pair("ankle"):
        main += pair("foot")
    if len(main) < 6:
        some = everything[:: -(-len(layout) // _MAX_MAIN)]
        main = tuple(sorted({*some, *(mirror[joint] for joint in some)}))
    limbs = tuple(joint for part in ("elbow", "wrist", "knee", "ankle") for joint in pair(part))
    return Anatomy(
        parents=parents,
        mirror=mirror,
        centre=hips or chest or everything,
        top=chest or one("neck") or head if hips else head if chest else (),
        spine=one("spine") or chest if hips else head if chest else (),
        left=across[::2],
        right=across[1::2],
        main=main,
        limbs=limbs or everything,
    )
