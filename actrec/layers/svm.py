"""A linear support vector machine whose weights are buffers, and its solver."""

from collections.abc import Callable, Iterator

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

    def fit(self, features: Tensor | FeatureMatrix, targets: Tensor, c: float = 1.0) -> "LinearSVM":
        """Fit (clips, features) to (clips, classes) targets of 0 and 1."""

        def hinge(margins: Tensor, signs: Tensor) -> Tensor:
            return (1 - signs * margins).clamp(min=0).square().sum()

        self.weight, self.bias = fit_linear(as_matrix(features), 2.0 * targets - 1, hinge, c)
        return self


@torch.enable_grad()
def fit_linear(
    rows: FeatureMatrix, targets: Tensor, loss: Callable[[Tensor, Tensor], Tensor], c: float
) -> tuple[Tensor, Tensor]:
    """The weight and bias that minimise ½‖w‖² + C loss(w·x + b, targets), for (clips, ..., classes) targets."""
    mean = rows.mean()  # centring moves only the bias, and speeds up convergence
    centred, basis = rows.map(lambda block: block - mean), None
    if rows.in_memory and len(rows) < len(mean):  # the solution lies in the span of the clips
        basis, triangle = torch.linalg.qr(next(iter(centred)).T)
        centred = FeatureMatrix([triangle.T])
    weight = mean.new_zeros(targets.shape[-1], len(mean if basis is None else rows), requires_grad=True)
    bias = mean.new_zeros(targets.shape[-1], requires_grad=True)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )

    def terms() -> Iterator[Tensor]:
        yield weight.square().sum() / (2 * c)
        for block, wanted in centred.beside(targets):
            yield loss(nn.functional.linear(block, weight, bias), wanted)

    def objective() -> float:
        solver.zero_grad()
        total = 0.0
        for term in terms():  # each is differentiated at once, which frees its block
            (term / len(rows)).backward()
            total += term.item() / len(rows)
        return total

    solver.step(objective)
    fitted = weight.detach() if basis is None else weight.detach() @ basis.T
    return fitted, bias.detach() - fitted @ mean
