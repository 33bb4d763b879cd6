"""BlazePose's detector and landmark network on LiteRT (Bazarevsky et al., 2020)."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from einops import rearrange, reduce
from scipy.special import expit

from actrec.layouts import BLAZEPOSE33
from actrec.pose.blazepose.weights import DETECTOR, LANDMARKS, read_weights
from actrec.pose.detection import MAIN_JOINTS, PEAKS, Detection
from actrec.pose.squares import Square
from actrec.records import Skeleton

JOINTS = len(BLAZEPOSE33)
MIN_CONFIDENCE = 0.01  # of a hidden joint, as 0 means that nobody is there

_DETECTOR_SIZE = 224
_LANDMARK_SIZE = 256
_MIN_DETECTION = 0.3  # lenient, as the landmark network judges every candidate again
_MIN_SCORE = 0.5
_MAIN = np.flatnonzero([name.endswith(MAIN_JOINTS) for name in BLAZEPOSE33])


def _anchors(cells: int, per_cell: int) -> np.ndarray:
    centres = (np.arange(cells) + 0.5) / cells
    return np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2).repeat(per_cell, axis=0)


ANCHORS = np.concatenate([_anchors(28, 2), _anchors(14, 2), _anchors(7, 6)])  # (2254, 2): x, y from 0 to 1


def detect(rgb: np.ndarray, view: Square) -> list[Square]:
    """Give a square for each candidate person in `view`, the likeliest first."""
    offsets, logits = _run(DETECTOR, view.cut(rgb, _DETECTOR_SIZE) / np.float32(127.5) - 1)
    return decode_detections(offsets, logits[:, 0], view)


def decode_detections(offsets: np.ndarray, logits: np.ndarray, view: Square) -> list[Square]:
    """Merge the anchors that see one face into their weighted mean.

    `offsets` is (anchors, 12) in input pixels: face centre, face size, hips, top, two unused points.
    """
    scores = expit(logits)
    kept = np.flatnonzero(scores > _MIN_DETECTION)
    pairs = rearrange(offsets[kept], "anchor (pair xy) -> pair anchor xy", xy=2) / _DETECTOR_SIZE
    faces, hips, tops = pairs[[0, 2, 3]] + ANCHORS[kept]
    left, squares = scores[kept], []
    while left.any():
        best = left.argmax()
        same = (np.abs(faces - faces[best]) <= np.abs(pairs[1, best]) / 2).all(axis=1)
        weights = left * same / (left * same).sum()
        squares.append(Square.around(view.to_image(weights @ hips), view.to_image(weights @ tops)))
        left = left * ~same
    return squares


def follow(rgb: np.ndarray, square: Square) -> Detection | None:
    """Give the pose of a person in or near `square`. If they have moved, centre them and look again."""
    pose = locate(rgb, square)
    if pose.score >= _MIN_SCORE and not pose.square.matches(square):
        pose = locate(rgb, pose.square)
    return pose if pose.score >= _MIN_SCORE else None


def locate(rgb: np.ndarray, square: Square) -> Detection:
    """Estimate the pose of the person in `square`."""
    pixels = square.cut(rgb, _LANDMARK_SIZE, cv2.BORDER_REPLICATE)  # a black edge would pass for a limb
    marks, score, _, heat, metres = _run(LANDMARKS, pixels / np.float32(255))
    marks, metres = marks.reshape(-1, 5), metres.reshape(-1, 3)[:JOINTS]
    points = square.to_image(marks[:, :2] / _LANDMARK_SIZE)
    # The network's x runs right and its y down the square. Half a turn more gives a Kinect's axes.
    world = np.column_stack([-metres[:, :2] @ square.rotation.T, metres[:, 2]])
    confidence = np.maximum(expit(marks[:JOINTS, 3]), MIN_CONFIDENCE)
    arrays = confidence, world, points[:JOINTS], heat_peaks(heat[..., :JOINTS], square)
    confidence, world, image, peaks = (array[None, None].astype(np.float32) for array in arrays)
    skeleton = Skeleton(BLAZEPOSE33, confidence, world, image, heat=peaks)
    inside = _MAIN[((points[_MAIN] >= 0) & (points[_MAIN] < rgb.shape[1::-1])).all(axis=1)]
    clarity = expit(heat.max(axis=(0, 1))[inside]).sum() / max(len(inside), 3)
    return Detection(skeleton, Square.around(points[JOINTS], points[JOINTS + 1]), score.item(), float(clarity))


def heat_peaks(logits: np.ndarray, square: Square) -> np.ndarray:
    """Pool (64, 64, joints) logits to 32 × 32, and give (joints, PEAKS, 3): x, y, probability."""
    return square.peaks(reduce(expit(logits.clip(min=-60)), "(h 2) (w 2) joint -> joint h w", "sum"), PEAKS)


class _Interpreters(threading.local):
    def __init__(self) -> None:
        self.by_name: dict = {}


_interpreters = _Interpreters()
_loading = threading.Lock()


def _run(name: str, pixels: np.ndarray) -> list[np.ndarray]:
    if name not in _interpreters.by_name:
        from ai_edge_litert.interpreter import Interpreter  # a run on skeleton files never needs it

        fresh = Interpreter(model_content=read_weights(name), num_threads=1)
        with _loading, _without_greeting():
            fresh.allocate_tensors()
        _interpreters.by_name[name] = fresh
    interpreter = _interpreters.by_name[name]
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]


@contextmanager
def _without_greeting() -> Iterator[None]:
    """Drop the line that LiteRT's C++ writes to standard error, and pass on whatever else is written."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.write(held.read().replace(b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n", b""))
