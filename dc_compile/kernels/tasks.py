"""The functions that get compiled, for any family's network.

Each takes the tensors that stay the same from step to step, parameters first, and a batch.
Equal tasks share their compiled code, and a task's `repr` is part of its cache key.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from dc_compile.kernels import scaling
from dc_compile.kernels.adam import Adam, rates_after_skips
from dc_compile.kernels.losses import weighted_loss
from dc_compile.kernels.ops import Kernels

Tensors = Sequence[Tensor]


class Network(Protocol):
    """Hashable, and free of tensors."""

    @property
    def random(self) -> bool: ...

    def forward(
        self, kernels: Kernels, parameters: Tensors, batch: Tensors
    ) -> tuple[Tensor, list[Tensor]]: ...

    def backward(
        self, kernels: Kernels, parameters: Tensors, batch: Tensors, saved: Tensors, grad: Tensor
    ) -> list[Tensor]: ...


@dataclass(frozen=True, kw_only=True)
class Task:
    network: Network
    kernels: Kernels
    layout: tuple[tuple[int, int, tuple[int, ...]], ...] = ()  # a `data.buckets.Layout`

    def __call__(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        if self.layout:
            inputs = [
                batch[buffer][start : start + math.prod(shape)].view(shape)
                for buffer, start, shape in self.layout
            ]
            batch = [*inputs, *batch[2:]]
        return self.compute(held, batch)

    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        raise NotImplementedError

    def _backward(
        self, held: Tensors, batch: Tensors, saved: Tensors, grad: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The gradients and, in float16, whether they are finite. The scaler is held last."""
        if self.kernels.precision != "float16":
            return self.network.backward(self.kernels, held, batch, saved, grad), []
        grad = grad * held[-1][scaling.SCALE]
        scaled = self.network.backward(self.kernels, held[:-1], batch, saved, grad)
        grads, finite = scaling.unscale(scaled, held[-1])
        return grads, [finite]


@dataclass(frozen=True, kw_only=True)
class Predict(Task):
    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        return [self.network.forward(self.kernels, held, batch)[0]]


@dataclass(frozen=True, kw_only=True)
class Forward(Task):
    """The output, then what `Backward` needs. For a loss that only autograd can differentiate."""

    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        output, saved = self.network.forward(self.kernels, held, batch)
        return [output.clone(), *saved]


@dataclass(frozen=True, kw_only=True)
class Backward(Task):
    """The batch is followed by `Forward`'s results, with the output's gradient for the output."""

    results: int

    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        grad, *saved = batch[-self.results :]
        grads, finite = self._backward(held, batch, saved, grad)
        return [*grads, *finite]


@dataclass(frozen=True, kw_only=True)
class Gradients(Task):
    """A built-in loss, then the gradients. The batch ends with labels and weights."""

    classes: int

    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        parameters = held[:-1] if self.kernels.precision == "float16" else held
        output, saved = self.network.forward(self.kernels, parameters, batch)
        loss, grad = weighted_loss(output, batch[-2], batch[-1], self.classes)
        grads, finite = self._backward(held, batch, saved, grad)
        return [loss, *grads, *finite]


@dataclass(frozen=True, kw_only=True)
class Step(Gradients):
    """`Gradients`, then the update in place. The moments and the rates follow the held tensors."""

    adam: Adam
    parameters: int

    def compute(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        count, scaled = self.parameters, self.kernels.precision == "float16"
        moments, rates = held[count + scaled : -1], held[-1]
        if scaled:
            rates = rates_after_skips(rates, held[count][scaling.SKIPPED])
        results = Gradients.compute(self, held[: count + scaled], batch)
        finite = results[-1] if scaled else None
        self.adam.update(held[:count], results[1 : count + 1], moments, rates, finite)
        return results[: count + 1]
