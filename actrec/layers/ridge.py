"""Ridge regression whose weights are buffers."""

import torch
from torch import Tensor, nn

from actrec.layers.matrix import FeatureMatrix, as_matrix

LOGITS_PER_SCORE = 6.0  # turns scores between 0 and 1 into roughly calibrated logits
_PENALTY = 0.2  # where a clip's features have unit length on average
_CLAMP = 2.5  # standard deviations
_BAND = 512  # columns of a symmetric matrix that are worked out at a time


class Ridge(nn.Module):
    """Least squares on targets of 0 and 1, over features that are standardised and then scaled."""

    def __init__(self, scales: Tensor, classes: int) -> None:
        super().__init__()
        self.scales: Tensor = nn.Buffer(scales, persistent=False)
        self.mean: Tensor = nn.Buffer(torch.zeros(len(scales)))
        self.spread: Tensor = nn.Buffer(torch.ones(len(scales)))
        self.weight: Tensor = nn.Buffer(torch.zeros(len(scales), classes))
        self.bias: Tensor = nn.Buffer(torch.zeros(classes))

    def _standardise(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.spread).clamp_(-_CLAMP, _CLAMP).mul_(self.scales)

    def forward(self, features: Tensor) -> Tensor:
        return self._standardise(features) @ self.weight + self.bias

    def amplify(self, gains: Tensor) -> None:
        """Multiply each class's scores by (classes,) factors."""
        self.weight, self.bias = self.weight * gains, self.bias * gains

    def fit(self, features: Tensor | FeatureMatrix, targets: Tensor) -> "Ridge":
        """Fit (clips, features) to (clips, classes) targets."""
        rows, y = as_matrix(features), targets.float()
        (x, offset), base = self._centred(rows), y.mean(0)
        y = y - base

        def solve(gram: Tensor, right: Tensor) -> Tensor:
            gram.diagonal().add_(_PENALTY * gram.trace() / len(x) + 1e-6)
            return torch.cholesky_solve(right, torch.linalg.cholesky_ex(gram).L)  # a diverged fit is reported later

        def project(values: Tensor) -> Tensor:
            return sum((block.T @ part for block, part in x.beside(values)), torch.tensor(0.0))

        if len(x) < len(offset):  # the same solution either way: solve the smaller system
            self.weight = project(solve(torch.cat([torch.cat([a @ b.T for b in x], 1) for a in x]), y))
        else:
            self.weight = solve(_lower_gram(x, offset.new_zeros(len(offset), len(offset))), project(y))
        self.bias = base - offset @ self.weight
        return self

    def held_out(self, features: Tensor, targets: Tensor, parts: Tensor) -> Tensor:
        """Each clip's (clips, classes) scores from a fit without its part, all from one inverse of the Gram matrix."""
        x = torch.cat(list(self._centred(as_matrix(features))[0]))
        gram, parts = (x @ x.T).cpu().double(), parts.cpu()  # not every GPU has float64
        size = gram.diagonal().mean() + 1e-6
        gram.diagonal().add_(_PENALTY * size)
        inverse, scores = torch.linalg.inv(gram + size), targets.cpu().double()  # the constant stands for the bias
        dual = inverse @ scores
        for held in (parts == part for part in parts.unique()):
            scores[held] -= torch.linalg.solve(inverse[held][:, held], dual[held])
        return scores.float().to(x.device)

    def _centred(self, rows: FeatureMatrix) -> tuple[FeatureMatrix, Tensor]:
        """Fit the standardisation. Give the standardised rows less their mean, and that mean."""
        self.mean = rows.mean()
        self.spread = rows.map(lambda block: (block - self.mean).square_()).mean().sqrt() + 1e-3
        x = rows.map(self._standardise)
        offset = x.mean()
        return x.map(lambda block: block.sub_(offset)), offset


def _lower_gram(x: FeatureMatrix, gram: Tensor) -> Tensor:
    """Add XᵀX to the lower triangle, which is all that Cholesky reads and half of the work."""
    for block in x:
        for first in range(0, len(gram), _BAND):
            band = slice(first, first + _BAND)
            gram[first:, band].addmm_(block[:, first:].T, block[:, band])
    return gram
