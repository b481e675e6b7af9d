"""An activation followed by dropout, with its gradient."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@dataclass(frozen=True)
class Activation:
    kind: str  # "relu", "leakyrelu", "prelu", "tanh", "selu", "elu" or "linear"
    constant: float = 0.0  # the slope of leakyrelu, the alpha of elu
    dropout: float = 0.0

    @property
    def saves(self) -> int:
        """How many tensors `forward` keeps for `backward`."""
        return 2 if self.dropout else 1

    def forward(self, x: Tensor, slope: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """May overwrite `x`. `slope` is PReLU's parameter."""
        if self.kind == "relu":
            y = x.relu_()
        elif self.kind == "tanh":
            y = x.tanh_()
        elif self.kind == "leakyrelu":
            y = functional.leaky_relu(x, self.constant)
        elif self.kind == "elu":
            y = functional.elu(x, self.constant)
        elif self.kind == "selu":
            y = functional.selu(x)
        elif slope is not None:
            y = functional.prelu(x, slope)
        else:
            y = x
        if not self.dropout:
            return y, [x]
        mask = torch.empty_like(y).bernoulli_(1 - self.dropout)
        if self.dropout < 1:
            mask.div_(1 - self.dropout)
        return y * mask, [x, mask]

    def backward(
        self, grad: Tensor, saved: list[Tensor], slope: Tensor | None, slope_grads: list[Tensor]
    ) -> Tensor:
        """The gradient of the input. PReLU's share goes to `slope_grads`."""
        x = saved[0]  # the output, where `forward` worked in place
        if self.dropout:
            grad = grad * saved[1]
        if self.kind == "relu":
            return aten.threshold_backward(grad, x, 0)
        if self.kind == "tanh":
            return aten.tanh_backward(grad, x)
        if self.kind == "leakyrelu":
            return aten.leaky_relu_backward(grad, x, self.constant, False)
        if self.kind == "elu":
            return aten.elu_backward(grad, self.constant, 1, 1, False, x)
        if self.kind == "selu":
            return aten.elu_backward(grad, _SELU_ALPHA, _SELU_SCALE, 1, False, x)
        if slope is not None:
            slope_grads.append((grad * x.clamp(max=0)).sum(1).sum(0, keepdim=True))
            return torch.where(x > 0, grad, grad * slope)
        return grad
