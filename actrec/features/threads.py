"""Sharing the cores between a caller's own threads and those of torch and OpenCV."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch


@contextmanager
def library_threads(for_torch: int) -> Iterator[None]:
    """Give torch this many threads and OpenCV one, until the block ends."""
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(for_torch)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])
