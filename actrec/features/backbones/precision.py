"""Cheaper arithmetic for a frozen transformer on a CPU."""

import os

import torch
from torch import Tensor, nn

from actrec.errors import ActrecError

PRECISIONS = ("32", "bf16", "int8")
_LARGEST = 63  # of a weight: without VNNI, two products of bytes are added in 16 bits


def cpu_precision() -> str:
    """bfloat16 where the CPU has it, and int8 on other x86 CPUs, unless $ACTREC_PRECISION says."""
    has = torch.cpu.get_capabilities()
    best = "bf16" if has.get("avx512_bf16") else "int8" if has.get("avx2") else "32"
    if (chosen := os.environ.get("ACTREC_PRECISION") or best) not in PRECISIONS:
        raise ActrecError(f"$ACTREC_PRECISION is {chosen}. Set it to one of {', '.join(PRECISIONS)}, or unset it.")
    return chosen


class Int8Linear(nn.Module):
    """Each output has a scale for its weights, and each token a range, so that a few large tokens blur no others."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.scales = linear.weight.abs().amax(1).clamp(min=1e-12) / _LARGEST
        weight = (linear.weight / self.scales[:, None]).round()
        self.sums, self.zeros = weight.sum(1) * self.scales, torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        self.packed = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)

    def forward(self, tokens: Tensor) -> Tensor:
        low = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - low).clamp(min=1e-6) / 255
        codes = (tokens - low).div_(step).add_(0.5).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return products.mul_(step).addcmul_(low, self.sums).add_(self.bias)


def lower_precision(network: nn.Module, precision: str) -> None:
    """Change the linear layers in place. With bfloat16, the network must then run under autocast."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and precision == "int8":
                setattr(parent, name, Int8Linear(child))
            elif isinstance(child, nn.Linear) and precision == "bf16":
                child.bfloat16()
