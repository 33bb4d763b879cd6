"""Features to logits, the same way in training and in prediction."""

import torch
from torch import Tensor, nn

from actrec.nets.base import Net
from actrec.nets.sampling import Sampler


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
        inputs, mask = self.sample(features, lengths)
        real = mask.any(-1)
        logits = inputs.new_zeros(*real.shape, self.net.classes)
        logits[real] = self.net(inputs[real], mask[real]).float()
        return self.net.average(logits, real)
