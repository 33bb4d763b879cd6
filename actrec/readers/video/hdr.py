"""Tone mapping from HDR video (ITU-R BT.2100: PQ and HLG) to the ordinary pixels that the networks learnt from."""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # FFmpeg's codes for the transfer functions
_BT2020 = 9  # and for the wide primaries
_WHITE = 203  # cd/m²: the HDR level of ordinary video's white (BT.2408)
_HLG_PEAK, _HLG_GAMMA = 1000, 1.2  # of the reference display
_GAMMA = 2.4  # of an ordinary display (BT.1886)
_KNEE = 0.75  # of white: brighter light is compressed, and darker light is kept as it is
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """From (H, W, 3) uint16 to uint8. The curve is fixed, so it adds no flicker for optical flow to see."""
    light = _linear(transfer)[signal]
    if transfer == HLG:
        light *= cv2.transform(light, _LUMINANCE)[..., None] ** (_HLG_GAMMA - 1)
    if primaries == _BT2020:
        light = np.maximum(cv2.transform(light, _TO_BT709), 0)
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = brightest - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / brightest)[..., None]  # one factor keeps the hue
    return cv2.convertScaleAbs(light ** (1 / _GAMMA), alpha=255)


@cache
def _linear(transfer: int) -> np.ndarray:
    """The light of each 16-bit code, where white is 1: PQ's EOTF, or HLG's inverse OETF."""
    code = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        root = code ** (32 / 2523)
        light = 10_000 / _WHITE * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
    else:
        scene = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene * (_HLG_PEAK / _WHITE) ** (1 / _HLG_GAMMA)
    return light.astype(np.float32)
