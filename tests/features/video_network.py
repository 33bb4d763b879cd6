"""A user's own video network: a direct subclass of `Extractor` that reads a window of frames at once."""

from dataclasses import dataclass

import numpy as np

from actrec.features.base import Extractor, Sampling


@dataclass(frozen=True, kw_only=True)
class Volumes(Extractor):
    frames: int = 8

    @property
    def sampling(self):
        return Sampling(self.frames)

    def prepare(self, sample):
        return {"windows": np.array([[frame.crop("frame", 24) for frame in sample.frames]])}

    def network(self):
        from torch import nn

        class Motion(nn.Conv3d):
            def forward(self, windows):
                """(N, T, H, W, 3) to (N, D)."""
                pixels = windows.permute(0, 4, 1, 2, 3) / 255
                return super().forward(pixels - pixels.mean(2, keepdim=True)).abs().flatten(1)

        return Motion(3, 4, (self.frames, 6, 6), 6, bias=False)
