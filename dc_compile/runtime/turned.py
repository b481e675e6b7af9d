"""Keep a weight matrix column by column for a stretch of steps that nobody watches."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from dc_compile.kernels.sparse_linear import transposed
from dc_compile.runtime import interrupts


class Turned:
    """Only the strides change, and the optimizer's moments turn with the weights."""

    def __init__(self, weight: Tensor, optimizer: Any) -> None:
        state = optimizer.state.get(weight, {}).values()
        moments = [each for each in state if getattr(each, "shape", None) == weight.shape]
        self._homes = [(tensor, tensor.data) for tensor in (weight, *moments)]

    def turn(self) -> None:
        for tensor, home in self._homes:
            tensor.data = transposed(home).t()

    def turn_back(self) -> None:
        """Into the memory that each had, which others may refer to."""
        interrupts.hold()
        for tensor, home in self._homes:
            if not tensor.is_contiguous():
                tensor.data = home.copy_(transposed(tensor.data.t()))
            if tensor.grad is not None and not tensor.grad.is_contiguous():
                tensor.grad = transposed(tensor.grad.t())
