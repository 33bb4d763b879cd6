"""Fisher vectors of a clip's tracks, and a linear SVM (paper B §4.4)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.branches.trajectories.tracks import SIZES
from actrec.layers.base import Net
from actrec.layers.svm import LOGITS_PER_MARGIN, LinearSVM

_SHARPNESS = 2.0  # Fisher vectors are nearly orthogonal, so a new clip has smaller margins than in other SVMs


class FisherVector(nn.Module):
    """PCA to half the size, then the gradient of a diagonal Gaussian mixture (Perronnin et al. 2010).

    With γ the posterior of Gaussian k and z = (x − μ) / σ, it holds Σ γ z / √π and Σ γ (z² − 1) / √(2π)
    for each k, after a signed square root and at unit length.
    """

    def __init__(self, size: int, gaussians: int) -> None:
        super().__init__()
        self.centre: Tensor = nn.Buffer(torch.zeros(size))
        self.axes: Tensor = nn.Buffer(torch.eye(size // 2, size))
        self.weights: Tensor = nn.Buffer(torch.full((gaussians,), 1 / gaussians))
        self.means: Tensor = nn.Buffer(torch.zeros(gaussians, size // 2))
        self.variances: Tensor = nn.Buffer(torch.ones(gaussians, size // 2))

    def forward(self, descriptors: Tensor, real: Tensor) -> Tensor:
        """(views, tracks, size), and the (views, tracks) that are not padding, to (views, 2 gaussians (size // 2))."""
        x = (descriptors - self.centre) @ self.axes.T
        means, variances, weights = self.means, self.variances, self.weights
        constant = (means.square() / variances + variances.log()).sum(-1)
        distance = x.square() @ (1 / variances).T - 2 * x @ (means / variances).T + constant
        posterior = ((weights.log() - distance / 2).softmax(-1) * real[..., None]).transpose(1, 2)
        count, total, squares = posterior.sum(-1, keepdim=True), posterior @ x, posterior @ x.square()
        first = (total - count * means) / variances.sqrt()
        second = ((squares - 2 * means * total + count * means.square()) / variances - count) / 2**0.5
        vector = (torch.cat([first, second], -1) / weights[:, None].sqrt()).flatten(1)
        return nn.functional.normalize(vector.sign() * vector.abs().sqrt(), dim=-1)


@dataclass(kw_only=True, eq=False)
class FisherSVM(Net):
    gaussians: int

    def __post_init__(self) -> None:
        self.encoders = nn.ModuleList(FisherVector(size, self.gaussians) for size in SIZES.values())
        self.svm = LinearSVM(sum(2 * self.gaussians * (size // 2) for size in SIZES.values()), self.classes)

    def encode(self, bundles: Tensor, mask: Tensor) -> Tensor:
        """(views, bundles, 32, 426) to each descriptor's Fisher vector, side by side and at unit length."""
        real = (mask[..., None] & (bundles.abs().amax(-1) > 0)).flatten(1)
        parts = bundles.flatten(1, 2).split(list(SIZES.values()), -1)
        vectors = [encoder(part, real) for encoder, part in zip(self.encoders, parts, strict=True)]
        return torch.cat(vectors, -1) / len(vectors) ** 0.5

    def forward(self, bundles: Tensor, mask: Tensor) -> Tensor:
        return _SHARPNESS * LOGITS_PER_MARGIN * self.svm(self.encode(bundles, mask))
