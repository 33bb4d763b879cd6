"""Optical flow, as a picture that a backbone can read."""

import cv2
import numpy as np

from actrec.features.regions import GREY

INTERVAL = 0.04  # seconds between the two frames, so that speed looks the same at any frame rate
_SIDE = 320  # flow is measured in the pixels of a frame this wide, whatever the video's size
_GAIN = 16


def flow_picture(frame: np.ndarray, following: np.ndarray, seconds: float) -> np.ndarray:
    """The flow's x, y and magnitude, times 16, plus 128: (H, W, 3) uint8, as large as the frame."""
    height, width = frame.shape[:2]
    size = [max(round(side * _SIDE / max(height, width)), 32) for side in (width, height)]
    first, second = (
        cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        for image in (frame, following)
    )
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)  # the preset's quarter resolution loses a distant person's limbs
    flow = solver.calc(first, second, None) * (INTERVAL / seconds if seconds else 0)  # type: ignore[call-overload]
    channels = np.dstack([flow, np.hypot(flow[..., 0], flow[..., 1])])
    return cv2.resize((channels * _GAIN + GREY).round().clip(0, 255).astype(np.uint8), (width, height))
