"""Articulated figures with known joints, for the synthetic demo."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from actrec.layouts import PENN13

LAYOUT = PENN13


@dataclass(frozen=True)
class Posture:
    """Angles in degrees. The pairs are (left, right)."""

    arms_out: tuple[float, float] = (8, 8)
    arms_forward: tuple[float, float] = (0, 0)
    elbows: tuple[float, float] = (10, 10)
    legs_out: float = 3
    thighs: tuple[float, float] = (0, 0)
    knees: tuple[float, float] = (0, 0)
    lean: float = 0


@dataclass(frozen=True)
class Action:
    posture: Callable[[float, float], Posture]  # of the progress from 0 to 1, and a beat from -1 to 1
    prop: str | None = None


def _arms_at(angle: float) -> Posture:
    return Posture(arms_out=(angle, angle))


def _lift(progress: float, beat: float) -> Posture:
    angle = 50 + 30 * beat
    return Posture(arms_out=(-6, -6), arms_forward=(angle, angle), elbows=(25, 25))


def _squat(progress: float, beat: float) -> Posture:
    depth = 42 * (1 + beat)
    return Posture(thighs=(depth, depth), knees=(1.4 * depth, 1.4 * depth), lean=depth / 3)


def _march(progress: float, beat: float) -> Posture:
    legs = (70 * max(beat, 0), 70 * max(-beat, 0))
    return Posture(arms_forward=(-30 * beat, 30 * beat), elbows=(50, 50), thighs=legs, knees=legs)


# Raising and lowering show the same frames in another order. The two lifts show the same joints.
ACTIONS = {
    "raise arms": Action(lambda progress, _: _arms_at(10 + 150 * progress)),
    "lower arms": Action(lambda progress, _: _arms_at(160 - 150 * progress)),
    "lift ball": Action(_lift, "ball"),
    "lift box": Action(_lift, "box"),
    "wave": Action(lambda _, beat: Posture(arms_out=(8, 140 + 25 * beat))),
    "star jump": Action(lambda _, beat: Posture(arms_out=(85 + 70 * beat,) * 2, legs_out=14 + 12 * beat)),
    "squat": Action(_squat),
    "march": Action(_march),
}


def joints(posture: Posture, build: np.ndarray) -> np.ndarray:
    """(joints, 3) metres, with y up and the feet on the floor; the figure faces +z.

    `build` scales the trunk, the width, the arms and the legs.
    """
    trunk, width, arm, leg = build * [0.52, 0.19, 0.29, 0.44]

    def hanging(forward: float, out: float) -> np.ndarray:
        return Rotation.from_euler("xz", [-forward, out], degrees=True).apply([0, -1, 0])

    up = -hanging(-posture.lean, 0)
    points = {"head": up * (trunk + 0.22)}
    for i, (side, sign) in enumerate([("left", 1), ("right", -1)]):
        out, forward, spread = sign * posture.arms_out[i], posture.arms_forward[i], sign * posture.legs_out
        shoulder, hip = up * trunk + [sign * width, 0, 0], np.array([sign * width * 0.55, 0, 0])
        elbow = shoulder + arm * hanging(forward, out)
        knee = hip + leg * hanging(posture.thighs[i], spread)
        wrist = elbow + arm * hanging(forward + posture.elbows[i], out)
        ankle = knee + leg * hanging(posture.thighs[i] - posture.knees[i], spread)
        limbs = {"shoulder": shoulder, "elbow": elbow, "wrist": wrist, "hip": hip, "knee": knee, "ankle": ankle}
        points |= {f"{side}_{part}": point for part, point in limbs.items()}
    body = np.array([points[name] for name in LAYOUT])
    return body - [0, body[:, 1].min(), 0]
