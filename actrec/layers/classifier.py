"""Features to logits, the same way in training and in prediction."""

import torch
from torch import Tensor, nn

from actrec.layers.base import Net
from actrec.layers.sampling import Sampler

_MOST_VALUES = 2**26  # in the views that are gathered at a time: overlapping windows are many times their clip's size


class Classifier(nn.Module):
    def __init__(self, sampler: Sampler, net: Net) -> None:
        super().__init__()
        self.sampler, self.net = sampler, net

    def sample(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Padded (clips, frames, ...) to (clips, views, steps, ...) and its (clips, views, steps) mask."""
        index, mask = self.sampler.pick(lengths, self.training)
        clip = torch.arange(len(features), device=features.device)[:, None, None]
        return features[clip, index].float(), mask

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Give (clips, classes) logits, of the mean probability over each clip's views."""
        index, mask = self.sampler.pick(lengths, self.training)
        real = mask.any(-1)
        logits = torch.zeros(*real.shape, self.net.classes, device=features.device)
        for views in real.nonzero().split(max(_MOST_VALUES // (self.sampler.steps * features[0, 0].numel()), 1)):
            clip, view = views.unbind(1)
            logits[clip, view] = self.net(features[clip[:, None], index[clip, view]].float(), mask[clip, view]).float()
        return self.net.average(logits, real)
