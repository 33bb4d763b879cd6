"""Joint layouts. A layout is a tuple of joint names, so no code holds a joint's index.

Left and right are the person's own.
"""

Layout = tuple[str, ...]


def _side(side: str, parts: str) -> Layout:
    return tuple(f"{side}_{part}" for part in parts.split())


def _pairs(parts: str, sides: tuple[str, str] = ("left", "right")) -> Layout:
    return tuple(f"{side}_{part}" for part in parts.split() for side in sides)


_KINECT_LIMBS = (
    *_side("left", "shoulder elbow wrist hand"),
    *_side("right", "shoulder elbow wrist hand"),
    *_side("left", "hip knee ankle foot"),
    *_side("right", "hip knee ankle foot"),
)
KINECT20 = ("pelvis", "spine", "thorax", "head", *_KINECT_LIMBS)
KINECT25 = (
    *("pelvis", "spine", "neck", "head", *_KINECT_LIMBS, "thorax"),
    *_side("left", "index thumb"),
    *_side("right", "index thumb"),
)
COCO17 = ("nose", *_pairs("eye ear shoulder elbow wrist hip knee ankle"))
BLAZEPOSE33 = (
    "nose",
    *_side("left", "eye_inner eye eye_outer"),
    *_side("right", "eye_inner eye eye_outer"),
    *_pairs("ear mouth shoulder elbow wrist pinky index thumb hip knee ankle heel foot"),
)
PENN13 = ("head", *_pairs("shoulder elbow wrist hip knee ankle", ("right", "left")))
OPENNI15 = (
    *("head", "thorax", "spine"),
    *_side("left", "shoulder elbow"),
    *_side("right", "shoulder elbow"),
    *_side("left", "hip knee"),
    *_side("right", "hip knee"),
    *_pairs("wrist ankle"),
)
MPII16 = (
    *_side("right", "ankle knee hip"),
    *_side("left", "hip knee ankle"),
    *("pelvis", "thorax", "neck", "head_top"),
    *_side("right", "wrist elbow shoulder"),
    *_side("left", "shoulder elbow wrist"),
)
HUMAN17 = (
    "pelvis",
    *_side("right", "hip knee ankle"),
    *_side("left", "hip knee ankle"),
    *("spine", "thorax", "nose", "head"),
    *_side("left", "shoulder elbow wrist"),
    *_side("right", "shoulder elbow wrist"),
)

_OPENPOSE_ARMS = ("nose", "thorax", *_side("right", "shoulder elbow wrist"), *_side("left", "shoulder elbow wrist"))
_OPENPOSE_REST = (
    *_side("right", "hip knee ankle"),
    *_side("left", "hip knee ankle"),
    *_pairs("eye ear", ("right", "left")),
)
OPENPOSE18 = (*_OPENPOSE_ARMS, *_OPENPOSE_REST)
BODY25 = (
    *_OPENPOSE_ARMS,
    "pelvis",
    *_OPENPOSE_REST,
    *_side("left", "toe small_toe heel"),
    *_side("right", "toe small_toe heel"),
)

LAYOUTS = {
    "kinect20": KINECT20,
    "kinect25": KINECT25,
    "coco17": COCO17,
    "blazepose33": BLAZEPOSE33,
    "penn13": PENN13,
    "openni15": OPENNI15,
    "mpii16": MPII16,
    "human17": HUMAN17,
    "openpose18": OPENPOSE18,
    "body25": BODY25,
}
