"""A linear support vector machine whose weights are buffers."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from actrec.layers.matrix import FeatureMatrix, as_matrix

LOGITS_PER_MARGIN = 4.0  # puts margins on about the scale of a network's logits, for fusion


class LinearSVM(nn.Module):
    """One class against the rest: minimises ½‖w‖² + C Σ max(0, 1 − y (w·x + b))² for each."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.weight: Tensor = nn.Buffer(torch.zeros(classes, features))
        self.bias: Tensor = nn.Buffer(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias)

    def amplify(self, gains: Tensor) -> None:
        """Stretch each class's margins away from −1, by (classes,) factors."""
        self.weight, self.bias = self.weight * gains[:, None], (self.bias + 1) * gains - 1

    @torch.enable_grad()
    def fit(self, features: Tensor | FeatureMatrix, targets: Tensor, c: float = 1.0) -> "LinearSVM":
        """Fit (clips, features) to (clips, classes) targets of 0 and 1."""
        rows, signs = as_matrix(features), 2.0 * targets - 1
        mean = rows.mean()  # centring moves only the bias, and speeds up convergence
        centred, basis = rows.map(lambda block: block - mean), None
        if rows.in_memory and len(rows) < len(mean):  # the solution lies in the span of the clips
            basis, triangle = torch.linalg.qr(next(iter(centred)).T)
            centred = FeatureMatrix([triangle.T])
        weight = mean.new_zeros(signs.shape[1], len(mean if basis is None else rows), requires_grad=True)
        bias = mean.new_zeros(signs.shape[1], requires_grad=True)
        solver = torch.optim.LBFGS(
            [weight, bias], max_iter=100, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
        )

        def terms() -> Iterator[Tensor]:
            yield weight.square().sum() / (2 * c)
            for block, wanted in centred.beside(signs):
                yield (1 - wanted * nn.functional.linear(block, weight, bias)).clamp(min=0).square().sum()

        def objective() -> float:
            solver.zero_grad()
            loss = 0.0
            for term in terms():  # each is differentiated at once, which frees its block
                (term / len(rows)).backward()
                loss += term.item() / len(rows)
            return loss

        solver.step(objective)
        self.weight = weight.detach() if basis is None else weight.detach() @ basis.T
        self.bias = bias.detach() - self.weight @ mean
        return self
