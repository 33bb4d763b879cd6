"""Training windows that are decoded and augmented anew for each draw, in the loader's processes."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from actrec.branches.video.features import WindowExtractor, square_box
from actrec.features.clip import MAX_SIDE
from actrec.features.regions import crop
from actrec.readers.video import Video
from actrec.records import Recording
from actrec.training.dataset import Batch, ClipDataset

_LEAST_TIME, _LEAST_SIDE = 0.7, 0.7  # shares of a test window, and of its crop
_CONTRAST, _BRIGHTNESS = 0.2, 20


@dataclass(eq=False)
class RandomWindows(Dataset):
    """A draw's number names its clip, and with the seed decides its window. So any process gives the same."""

    clips: ClipDataset
    recordings: Sequence[Recording]
    extractor: WindowExtractor
    mirror: bool
    seed: int

    def __len__(self) -> int:
        return len(self.recordings)

    def __getitems__(self, draws: list[int]) -> Batch:
        rows = np.array(draws) % len(self)
        return Batch(
            features=default_collate([self[draw] for draw in draws]),
            lengths=torch.ones(len(rows), dtype=torch.long),
            targets=torch.from_numpy(self.clips.targets[rows]),
            groups=torch.from_numpy(self.clips.groups[rows]),
        )

    def __getitem__(self, draw: int) -> np.ndarray:
        """(1, frames, size, size, 3) uint8."""
        recording, backbone = self.recordings[draw % len(self)], self.extractor.backbone
        random, video = (
            np.random.default_rng([self.seed, draw]),
            Video(str(recording.video), recording.start, recording.end),
        )
        windows = self.extractor.sampling.taken(video.duration) // backbone.frames
        span = video.duration / windows * random.uniform(_LEAST_TIME, 1)
        places = (np.arange(backbone.frames) + random.random(backbone.frames)) / backbone.frames
        frames = video.read(video.at(random.uniform(0, video.duration - span) + places * span), MAX_SIDE)

        left, top, right, _ = square_box(list(frames), backbone.zoom)
        kept = np.ceil((right - left) * random.uniform(_LEAST_SIDE, 1, 2)).astype(int)
        left, top = np.add((left, top), random.integers(right - left - kept + 1)).tolist()
        pictures = np.stack([crop(rgb, (left, top, left + kept[0], top + kept[1]), backbone.size) for rgb in frames])
        levels = (np.arange(256) - 128) * (1 + random.uniform(-_CONTRAST, _CONTRAST)) + 128
        levels = (levels + random.uniform(-_BRIGHTNESS, _BRIGHTNESS)).clip(0, 255).astype(np.uint8)
        pictures = cv2.LUT(pictures.reshape(-1, backbone.size, 3), levels).reshape(pictures.shape)
        return (pictures[:, :, ::-1].copy() if self.mirror and random.random() < 0.5 else pictures)[None]
