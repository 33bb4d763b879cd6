"""A linear support vector machine whose weights are buffers."""

import torch
from torch import Tensor, nn

LOGITS_PER_MARGIN = 4.0  # puts margins on about the scale of a network's logits, for fusion


class LinearSVM(nn.Module):
    """One class against the rest: minimises ½‖w‖² + C Σ max(0, 1 − y (w·x + b))² for each."""

    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(classes, features))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias)

    @torch.enable_grad()
    def fit(self, features: Tensor, targets: Tensor, c: float = 1.0) -> "LinearSVM":
        """Fit (clips, features) to (clips, classes) targets of 0 and 1."""
        mean = features.float().mean(0)  # centring moves only the bias, and speeds up convergence
        centred, signs = features.float() - mean, 2.0 * targets - 1
        basis = None
        if len(centred) < centred.shape[1]:  # the solution lies in the span of the clips
            basis, triangle = torch.linalg.qr(centred.T)
            centred = triangle.T
        weight = centred.new_zeros(signs.shape[1], centred.shape[1], requires_grad=True)
        bias = centred.new_zeros(signs.shape[1], requires_grad=True)
        solver = torch.optim.LBFGS(
            [weight, bias], max_iter=100, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            solver.zero_grad()
            slack = (1 - signs * nn.functional.linear(centred, weight, bias)).clamp(min=0)
            loss = (weight.square().sum() / (2 * c) + slack.square().sum()) / len(centred)
            loss.backward()
            return loss

        solver.step(objective)
        self.weight = weight.detach() if basis is None else weight.detach() @ basis.T
        self.bias = bias.detach() - self.weight @ mean
        return self
