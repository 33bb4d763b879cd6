"""A gate that chooses, for each clip, which of several classifiers to believe."""

import torch
from torch import Tensor, nn

_SPREAD = 1.0  # the standard deviation of the prior on each weight
_NEVER = -1e4


class Gate(nn.Module):
    """Scores expert r as b_r + a · (its two highest logits) + v_r · (the experts' mean class probabilities).

    So it can learn which experts are good, how far to trust their confidence, and which suits which action.
    With all weights at zero, it favours the expert whose best class leads by the most.
    """

    def __init__(self, experts: int, classes: int) -> None:
        super().__init__()
        self.bias: Tensor = nn.Buffer(torch.zeros(experts))
        self.confidence: Tensor = nn.Buffer(torch.zeros(2))
        self.affinity: Tensor = nn.Buffer(torch.zeros(experts, classes))

    def forward(self, logits: Tensor, seen: Tensor) -> Tensor:
        """(clips, experts, classes), and the (clips, experts) that had an input, to (clips, experts) scores."""
        top = logits.topk(2).values
        action = (logits.softmax(-1) * seen[..., None]).sum(1) / seen.sum(1, keepdim=True).clamp(min=1)
        scores = top[..., 0] - top[..., 1] + self.bias + top @ self.confidence + action @ self.affinity.T
        return scores.masked_fill(~seen, _NEVER)

    @torch.enable_grad()
    def fit(self, logits: Tensor, seen: Tensor, losses: Tensor) -> None:
        """Maximise the mixture's likelihood, Σ_r softmax(scores)_r exp(−loss_r), under a Gaussian prior."""
        weights = [weight.requires_grad_() for weight in self.buffers()]
        solver = torch.optim.LBFGS(weights, max_iter=100, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            solver.zero_grad()
            likelihood = (self(logits, seen).log_softmax(-1) - losses).logsumexp(-1).sum()
            prior = torch.cat([weight.flatten() for weight in weights]).square().sum() / (2 * _SPREAD**2)
            loss = (prior - likelihood) / len(logits)
            loss.backward()
            return loss

        solver.step(objective)
        for weight in weights:
            weight.requires_grad_(False).grad = None
