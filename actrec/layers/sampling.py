"""Which steps of a clip's features a network sees: random in training, fixed otherwise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.storage.specs import Part


@dataclass(frozen=True)
class Sampler(Part):
    steps: int

    def pick(self, lengths: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Give (clips, views, steps) indices, and a mask of that shape which is false for padding.

        There is one view in training. A view that only fills up the batch is masked whole.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Segments(Sampler):
    """One frame from each of `steps` equal parts of the clip."""

    views: int = 1  # at test time, each from another point of the segments
    crop: float = 1.0  # training keeps a random stretch of at least this share of the clip
    pad: bool = False  # pad a clip shorter than `steps`, in place of repeating its frames

    def pick(self, lengths: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        length = lengths[:, None, None].float()
        step = torch.arange(self.steps, device=lengths.device)
        if training:
            span = length * (self.crop + (1 - self.crop) * torch.rand_like(length))
            start = (length - span) * torch.rand_like(length)
            within = torch.rand(len(lengths), 1, self.steps, device=lengths.device)
        else:
            span, start = length, torch.zeros_like(length)
            within = (torch.arange(self.views, device=lengths.device)[:, None] + 0.5) / self.views
        position = start + (step + within) * span / self.steps
        if self.pad:
            position = torch.where(length < self.steps, step, position)
        return position.minimum(length - 1).long(), position < (length if self.pad else length + 1)


@dataclass(frozen=True)
class Windows(Sampler):
    """Runs of `steps` consecutive frames. A short clip repeats its last frame."""

    stride: int | None = None  # between the windows at test time; None: only the middle one

    def pick(self, lengths: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        spare = (lengths[:, None] - self.steps).clamp(min=0)
        if training:
            start = (torch.rand(spare.shape, device=lengths.device) * (spare + 1)).long()
        elif self.stride is None:
            start = spare // 2
        else:
            start = torch.arange(0, int(spare.max()) + 1, self.stride, device=lengths.device)[None]
        index = start[..., None] + torch.arange(self.steps, device=lengths.device)
        index = index.minimum(lengths[:, None, None] - 1)
        return index, (start <= spare)[..., None].expand_as(index)
