"""Filming the demo's figures."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from data_modules.demo.figures import LAYOUT, Action, joints

WIDTH, HEIGHT, FPS, FRAMES = 256, 192, 20, 40
_FOCAL = 280  # pixels
_SHIFT = 3  # OpenCV draws in eighths of a pixel, so that slow movements are smooth
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Actor:
    build: np.ndarray
    shirt: Colour
    trousers: Colour
    skin: Colour

    @classmethod
    def random(cls, random: np.random.Generator) -> "Actor":
        red, green, blue = (random.uniform(0.45, 1) * np.array([250, 200, 165])).astype(int).tolist()
        return cls(random.uniform(0.88, 1.12, 4), _colour(random, 30, 230), _colour(random, 15, 90), (red, green, blue))


def film(action: Action, actor: Actor, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give (T, H, W, 3) RGB frames, (T, J, 3) joints in the camera's metres, and (T, J, 2) in pixels."""
    progress = np.linspace(0, 1, FRAMES)
    beats = np.sin(2 * np.pi * (random.uniform(1.3, 2.2) * progress + random.random())) * random.uniform(0.8, 1)
    body = np.array([joints(action.posture(*moment), actor.build) for moment in zip(progress, beats, strict=True)])
    view = Rotation.from_euler("yx", [random.uniform(-55, 55), random.uniform(0, 12)], degrees=True)
    world = (body - [0, 1.05, 0]) @ view.as_matrix().T + [random.uniform(-0.6, 0.6), 0, -random.uniform(3.9, 4.8)]
    scale = _FOCAL / -world[..., 2:]
    image = world[..., :2] * [1, -1] * scale + [WIDTH / 2, HEIGHT / 2]
    backdrop, prop_colour = _backdrop(random), _colour(random, 20, 255)
    frames = [backdrop.copy() for _ in progress]
    for frame, points, depths in zip(frames, image, world[..., 2], strict=True):
        _draw(frame, points, depths, float(scale.mean()), actor)
        if action.prop:
            _draw_prop(frame, action.prop, points[np.char.endswith(LAYOUT, "wrist")].mean(0), scale.mean(), prop_colour)
    return np.stack(frames), world.astype(np.float32), image.astype(np.float32)


def _colour(random: np.random.Generator, low: int, high: int) -> Colour:
    return tuple(random.integers(low, high, 3).tolist())


def _fine(points: np.ndarray) -> np.ndarray:
    return np.round(points * 2**_SHIFT).astype(np.int32)


def _backdrop(random: np.random.Generator) -> np.ndarray:
    wall = (random.integers(150, 220, 3) + random.integers(-25, 25, (3, 4, 3))).astype(np.uint8)
    backdrop = cv2.resize(wall, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    horizon = int(random.uniform(0.6, 0.72) * HEIGHT)
    backdrop[horizon:] = _colour(random, 110, 170)
    for left in random.integers(0, WIDTH, 2).tolist():
        cv2.rectangle(
            backdrop, (left, int(random.integers(10, 60))), (left + 22, horizon), _colour(random, 130, 210), -1
        )
    return backdrop


def _draw(frame: np.ndarray, points: np.ndarray, depths: np.ndarray, metre: float, actor: Actor) -> None:
    """Each part is a polygon with a thick, round outline. The far ones are painted first."""
    parts = [("left_shoulder right_shoulder right_hip left_hip", actor.shirt, 0.11), ("head head", actor.skin, 0.24)]
    for side in ("left", "right"):
        parts += [
            (f"{side}_shoulder {side}_elbow", actor.shirt, 0.1),
            (f"{side}_elbow {side}_wrist", actor.skin, 0.08),
            (f"{side}_hip {side}_knee", actor.trousers, 0.14),
            (f"{side}_knee {side}_ankle", actor.trousers, 0.11),
        ]
    shapes = [([LAYOUT.index(name) for name in names.split()], colour, width) for names, colour, width in parts]
    for corners, colour, width in sorted(shapes, key=lambda shape: depths[shape[0]].mean()):
        outline = [_fine(points[corners])]
        cv2.fillPoly(frame, outline, colour, cv2.LINE_AA, _SHIFT)
        cv2.polylines(frame, outline, True, colour, round(width * metre), cv2.LINE_AA, _SHIFT)


def _draw_prop(frame: np.ndarray, prop: str, centre: np.ndarray, metre: float, colour: Colour) -> None:
    """A ball with seams, or a slatted box."""
    radius = 0.26 * metre
    if prop == "ball":
        turn = np.linspace(0, 2 * np.pi, 33)
        shapes = [np.stack([np.cos(turn) * width, np.sin(turn)], -1) for width in (1, 0.45)]
    else:
        shapes = [np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [1, height] for height in (0.9, 0.3)]
    outlines = [_fine(centre + radius * shape) for shape in shapes]
    cv2.fillPoly(frame, outlines[:1], colour, cv2.LINE_AA, _SHIFT)
    cv2.polylines(frame, outlines, True, (25, 25, 25), 2, cv2.LINE_AA, _SHIFT)
