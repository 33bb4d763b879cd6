"""Dense points followed through the flow, and their descriptors (Wang and Schmid 2013)."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from actrec.branches.trajectories.camera import camera_motion, project, undo
from actrec.branches.trajectories.histograms import BINS, PATCH, cell_histograms, sum_patches
from actrec.features.flow import INTERVAL

STEPS, STAGES = 15, 3  # a track's steps, and its cells in time
SIZES = {"shape": 2 * STEPS} | {name: STAGES * 4 * bins for name, bins in BINS.items()}
WIDTH = sum(SIZES.values())  # 426

_TEXTURE = 0.001  # of the frame's strongest corner: a flatter place cannot be followed
_FAINTEST = 1e-6  # nor can any place in a blank frame
_SPREADS = 3**0.5, 50.0  # a track's standard deviation in pixels: below is static, and above is lost
_LEAST_SPEED = 1.0  # pixels in 1/25 s; a track that never reaches it only shows what is left of the camera's motion
_LEAP, _LEAP_SHARE = 20.0, 0.7  # a step of this many pixels, and this share of the track, is an error


@dataclass(frozen=True)
class Tracks:
    """The tracks of one scale that end at one frame."""

    end: int  # the index of that frame
    paths: np.ndarray  # (tracks, steps, 2): where each step starts, in the frames' pixels
    descriptors: np.ndarray  # (tracks, 426), in the order of SIZES


def follow(frames: Sequence[np.ndarray], seconds: float, steps: int, scales: int, spacing: int) -> Iterator[Tracks]:
    """Track grey frames that are `seconds` apart, for `steps` steps each, a multiple of 3."""
    height, width = frames[0].shape
    zooms = [zoom for zoom in 0.5 ** (np.arange(scales) / 2) if min(height, width) * zoom >= PATCH]
    trackers = [_Tracker((width, height), zoom, steps, spacing, INTERVAL / seconds) for zoom in zooms]
    for end, (frame, following) in enumerate(pairwise(frames), 1):
        camera = camera_motion(frame, following)
        flow = _flow(frame, undo(following, camera))
        for tracker in trackers:
            frame, flow = (cv2.resize(image, tracker.scaled.tolist()) for image in (frame, flow))
            if end + steps <= len(frames):
                tracker.seed(frame)
            yield Tracks(end, *tracker.step(frame, flow, camera))


def _flow(frame: np.ndarray, following: np.ndarray) -> np.ndarray:
    settings = {"pyr_scale": 0.5, "levels": 3, "winsize": 10, "iterations": 2, "poly_n": 5, "poly_sigma": 1.1}
    return cv2.calcOpticalFlowFarneback(frame, following, None, flags=0, **settings)  # type: ignore[call-overload]


class _Tracker:
    """The live tracks of one scale. Points and flow are measured in the full frame's pixels."""

    def __init__(self, size: tuple[int, int], zoom: float, steps: int, spacing: int, pace: float) -> None:
        self.size, self.zoom, self.steps, self.spacing, self.pace = np.array(size), zoom, steps, spacing, pace
        self.scaled = np.rint(self.size * zoom).astype(int)
        self.points, self.ages = np.empty((0, 2)), np.empty(0, int)
        self.history = np.empty((0, steps, 2, 2), np.float32)  # each step's start, and its move without the camera's
        self.cells: deque[np.ndarray] = deque(maxlen=steps)

    def seed(self, frame: np.ndarray) -> None:
        """Start a track in each square of the grid that has texture and no track yet."""
        strength, middle = cv2.cornerMinEigenVal(frame, 3), self.spacing // 2
        free = strength[middle :: self.spacing, middle :: self.spacing] > max(_TEXTURE * strength.max(), _FAINTEST)
        column, row = (self._pixels(self.points) // self.spacing).clip(0, np.array(free.shape[::-1]) - 1).T
        free[row, column] = False
        new = (np.argwhere(free)[:, ::-1] * self.spacing + middle + 0.5) / self.zoom - 0.5
        self.points = np.concatenate([self.points, new])
        self.ages = np.concatenate([self.ages, np.zeros(len(new), int)])
        self.history = np.concatenate([self.history, np.zeros((len(new), self.steps, 2, 2), np.float32)])

    def step(self, frame: np.ndarray, flow: np.ndarray, camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move every point on, and give the paths and descriptors of the good tracks that this completes."""
        flow = cv2.medianBlur(flow, 3)
        self.cells.append(cell_histograms(frame, flow * np.float32(self.zoom * self.pace)))
        column, row = self._pixels(self.points).T
        moves = flow[row, column]
        self.history[np.arange(len(moves)), self.ages] = np.stack([self.points, moves], 1)
        self.points, self.ages = project(self.points + moves, camera), self.ages + 1
        inside = ((self.points >= 0) & (self.points <= self.size - 1)).all(1)
        ended, alive = self.history[inside & (self.ages == self.steps)], inside & (self.ages < self.steps)
        self.points, self.ages, self.history = (x.compress(alive, 0) for x in (self.points, self.ages, self.history))
        paths, moves = ended[self._plausible(ended[:, :, 1])].transpose(2, 0, 1, 3)
        return paths, self._describe(paths, moves) if len(paths) else np.empty((0, WIDTH), np.float16)

    def _plausible(self, moves: np.ndarray) -> np.ndarray:
        x, y = moves[..., 0], moves[..., 1]
        spread, lengths = np.maximum(x.cumsum(1).std(1), y.cumsum(1).std(1)), np.hypot(x, y)
        longest = lengths.max(1)
        leaps = (longest * self.pace > _LEAP) & (longest > _LEAP_SHARE * lengths.sum(1))
        return (spread >= _SPREADS[0]) & (spread <= _SPREADS[1]) & (longest * self.pace > _LEAST_SPEED) & ~leaps

    def _describe(self, paths: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The shape is the moves over their total length. Each histogram is the root of its shares (RootSIFT)."""
        moves = moves[:, np.arange(STEPS) * self.steps // STEPS]
        parts = [moves.reshape(len(moves), -1) / np.linalg.norm(moves, axis=-1).sum(1, keepdims=True)]
        cells, pixels, stage = list(self.cells), self._pixels(paths), self.steps // STAGES
        spans = [slice(start, start + stage) for start in range(0, self.steps, stage)]
        stages = np.stack([sum_patches(cells[span], pixels[:, span]) for span in spans], 1)
        for counts in np.split(stages, np.cumsum(list(BINS.values()))[:-1], -1):
            counts = counts.reshape(len(moves), -1).clip(min=0)  # running sums can end just below zero
            parts.append(np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1e-6)))
        return np.concatenate(parts, 1, dtype=np.float16)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * self.zoom).astype(int).clip(0, self.scaled - 1)
