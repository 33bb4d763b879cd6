"""Where to point the detector. It misses people under a quarter of its view, so it also looks at tiles."""

import cv2
import numpy as np

from actrec.pose.squares import Square, tiles

_ZOOMS = (1.0, 1.6, 2.56)  # the picture's short side over a tile's
_MIN_TILE = 140  # pixels; smaller tiles would only magnify blur
_THUMBNAIL = 64


class Search:
    """Gives every view for a stream's first frame, and then two a frame, so empty frames stay cheap."""

    def __init__(self, width: int, height: int) -> None:
        self.size = width, height
        self._whole = Square.whole(width, height)
        sides = [side for zoom in _ZOOMS if _MIN_TILE <= (side := min(width, height) / zoom) < self._whole.side]
        self._tiles = [tile for side in sides for tile in tiles(width, height, side)]
        self._due = np.zeros(len(self._tiles))
        self._before: np.ndarray | None = None

    def views(self, rgb: np.ndarray, known: list[Square]) -> list[Square]:
        """Give the whole picture and the tile most overdue. Motion outside `known` brings a turn forward."""
        before, self._before = self._before, cv2.resize(rgb, (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
        if before is None or not self._tiles:
            return [self._whole, *self._tiles]
        motion = cv2.absdiff(before, self._before).mean(axis=2)
        for square in known:
            motion[self._cells(square)] = 0
        busy = np.array([motion[self._cells(tile)].mean() for tile in self._tiles])
        self._due += 0.1 + (busy / max(busy.max(), 1e-6)) ** 2
        turn = self._due.argmax()
        self._due[turn] = 0
        return [self._whole, self._tiles[turn]]

    def _cells(self, square: Square) -> tuple[slice, slice]:
        corners = np.array([square.x, square.y]) + np.array([[-0.5], [0.5]]) * square.side
        (left, top), (right, bottom) = (corners / self.size * _THUMBNAIL).clip(0, _THUMBNAIL).astype(int)
        return slice(top, bottom + 1), slice(left, right + 1)
