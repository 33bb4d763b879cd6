"""Overlays. Each function draws in place on an (H, W, 3) uint8 RGB frame."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from actrec.console import say
from actrec.features.regions import Box, Person
from actrec.pose.anatomy import anatomy

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SIDES = {"left": (0, 200, 255), "right": (120, 255, 80)}
_WHITE, _INK, _HEAT, _REGION = (255, 255, 255), (20, 20, 28), (255, 70, 0), (255, 0, 220)
_SHIFT = 3  # OpenCV draws in eighths of a pixel


def draw_skeleton(rgb: np.ndarray, person: Person) -> None:
    """The person's left is blue and their right is green."""
    limit = 4 * max(rgb.shape)
    points = person.points.clip(-limit, limit) * 2**_SHIFT
    body = anatomy(person.layout)
    links = [([joint], list(parents), person.layout[joint]) for joint, parents in enumerate(body.parents)]
    links.append((list(body.centre), list(body.spine), "trunk"))  # some layouts have no joint between hips and chest
    bones = [
        (np.array([points[one].mean(0), points[other].mean(0)], np.int32), name.split("_")[0])
        for one, other, name in links
        if other and person.seen[one + other].all()
    ]
    width = _stroke(rgb)
    cv2.polylines(rgb, [ends for ends, _ in bones], False, _INK, width + 1, cv2.LINE_AA, _SHIFT)
    for ends, side in bones:
        cv2.polylines(rgb, [ends], False, _SIDES.get(side, _WHITE), width, cv2.LINE_AA, _SHIFT)


def draw_attention(rgb: np.ndarray, grids: Sequence[tuple[Box, np.ndarray]]) -> None:
    """Tint each box by its (rows, columns) weights. The tint is strongest on the heaviest cell of all."""
    heat = np.zeros(rgb.shape[:2], np.float32)
    for (left, top, right, bottom), weights in grids:
        padded = np.pad(weights.astype(np.float32), 1)  # so that the tint fades out at the box's edge
        across, down = (right - left) / weights.shape[1], (bottom - top) / weights.shape[0]
        place = np.array([[across, 0, left - across / 2], [0, down, top - down / 2]])
        heat += cv2.warpAffine(padded, place, heat.shape[::-1])
    if heat.any():
        heat *= 0.55 / heat.max()
        tint = np.tile(np.array(_HEAT, np.uint8), (*heat.shape, 1))
        rgb[:] = cv2.blendLinear(tint, rgb, heat, 1 - heat)


def draw_box(rgb: np.ndarray, box: Box) -> None:
    left, top, right, bottom = np.clip(box, 0, np.tile(rgb.shape[1::-1], 2) - 1).tolist()
    cv2.rectangle(rgb, (left, top), (right, bottom), _REGION, max(_stroke(rgb) // 2, 1))


def draw_label(rgb: np.ndarray, text: str, above: Box | None = None) -> None:
    """Write over the box, or else in the top left corner. The text is moved and shrunk to fit the frame."""
    height, width = rgb.shape[:2]
    plate = _plate(text, max(min(height, width) // 20, 13))
    if (fit := min(width / plate.shape[1], height / plate.shape[0])) < 1:
        size = [max(int(side * fit), 1) for side in plate.shape[1::-1]]
        plate = cv2.resize(plate, size, interpolation=cv2.INTER_AREA)
    rows, columns = plate.shape[:2]
    left, top = (0, 0) if above is None else ((above[0] + above[2] - columns) // 2, above[1] - rows)
    left, top = np.clip([left, top], 0, [width - columns, height - rows])
    rgb[top : top + rows, left : left + columns] = plate


def _stroke(rgb: np.ndarray) -> int:
    return max(round(min(rgb.shape[:2]) / 220), 1)


@lru_cache(maxsize=256)
def _plate(text: str, size: int) -> np.ndarray:
    text = " ".join(text.split())
    font = _font_with(frozenset(letter for letter in text if not letter.isascii()), size)
    if font is None:  # empty boxes would look the same for every class
        text, font = text.encode("ascii", "backslashreplace").decode(), ImageFont.load_default(size)
    plate = Image.new("RGB", (round(font.getlength(text)) + size // 2, size * 3 // 2), _INK)
    ImageDraw.Draw(plate).text((plate.width / 2, plate.height / 2), text, _WHITE, font, anchor="mm")
    return np.asarray(plate)


@cache
def _font_with(letters: frozenset[str], size: int) -> Font | None:
    """Pillow's own font, or else the first one on this machine that has these letters and the digits."""
    if not letters:
        return ImageFont.load_default(size)
    from matplotlib.font_manager import findSystemFonts

    for file in sorted(findSystemFonts(), key=lambda file: (len(Path(file).name), file)):  # plain styles are shortest
        try:
            font = ImageFont.truetype(file, size)
        except OSError:  # a bitmap font of another size
            continue
        lacking = bytes(font.getmask("\U0010ffff"))
        if all(bytes(font.getmask(letter)) != lacking for letter in letters | {"0"}):
            return font
    say(f"No font on this machine has all of {' '.join(sorted(letters))}. Install the Noto fonts to have them drawn.")
    return None
