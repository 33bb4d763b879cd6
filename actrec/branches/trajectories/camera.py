"""The camera's own motion between two frames (Wang and Schmid 2013)."""

import cv2
import numpy as np

_CORNERS_ACROSS = 20  # evenly spread corners vote by area, so a richly patterned person cannot outvote the scene
_RIM = 0.2  # of the width and of the height: the part of the picture that is seldom the subject
_TOLERANCE = 1.0  # pixels
_FEWEST_MATCHES = 12
_LEAST_COVER = 0.25  # of the picture; matches that agree only within a smaller part are one moving thing


def camera_motion(frame: np.ndarray, following: np.ndarray) -> np.ndarray:
    """The (3, 3) homography that takes the background of one grey frame to the next. In doubt, the identity.

    A first fit to the picture's rim shows what moves by itself. The second leaves that out, with its surroundings.
    """
    size = np.array(frame.shape[::-1])
    apart = size.max() / _CORNERS_ACROSS
    corners = cv2.goodFeaturesToTrack(frame, 0, 0.001, apart)
    if corners is None:
        return np.eye(3)
    found, matched, _ = cv2.calcOpticalFlowPyrLK(frame, following, corners, None, winSize=(11, 11))  # type: ignore[call-overload]
    before, after = corners[matched > 0], found[matched > 0]
    rim = (np.abs(before / size - 0.5) > 0.5 - _RIM).any(1)
    rough = _fit(before[rim], after[rim], size)
    if rough is None:
        return np.eye(3)
    foreground = before[np.linalg.norm(project(before, rough) - after, axis=1) > _TOLERANCE]
    clear = (np.hypot(*(before.T[:, :, None] - foreground.T[:, None])) > 1.5 * apart).all(1)
    fine = _fit(before[clear], after[clear], size)
    return rough if fine is None else fine


def project(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Move (N, 2) points."""
    moved = points @ homography[:, :2].T + homography[:, 2]
    return moved[:, :2] / moved[:, 2:]


def undo(following: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """The later frame as a camera that stood still would have seen it."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(following, homography, following.shape[::-1], None, flags, cv2.BORDER_REPLICATE)


def _fit(before: np.ndarray, after: np.ndarray, size: np.ndarray) -> np.ndarray | None:
    if len(before) < _FEWEST_MATCHES:
        return None
    homography, agree = cv2.findHomography(before, after, cv2.RANSAC, _TOLERANCE, maxIters=60)
    if homography is None or agree.sum() < _FEWEST_MATCHES:
        return None
    cover = cv2.contourArea(cv2.convexHull(before[agree[:, 0] > 0])) / size.prod()
    return homography if cover >= _LEAST_COVER else None
