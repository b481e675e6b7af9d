"""Adam and AdamW as traceable arithmetic. Rates are a tensor, so a schedule compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# A dead unit's moments decay into subnormal numbers, which many CPUs handle a hundred times slower.
_NEGLIGIBLE = 1e-36


def rates(
    step: int, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
) -> list[float]:
    """What `Adam.update` needs for the given step, counted from 1."""
    root = math.sqrt(1 - betas[1] ** step)
    size = lr * root / (1 - betas[0] ** step)
    return [size, eps * root, 1 - betas[0], 1 - betas[1], weight_decay, lr, eps, step]


def rates_after_skips(given: Tensor, skipped: Tensor) -> Tensor:
    """`rates` for a step that lies `skipped` earlier. Only the device knows that number."""
    corrections = -torch.expm1(torch.log1p(-given[2:4]) * (given[7] - skipped))
    root = corrections[1].sqrt()
    return torch.cat([torch.stack([given[5] * root / corrections[0], given[6] * root]), given[2:]])


@dataclass(frozen=True)
class Adam:
    decay: str  # "none", "coupled" as in Adam, or "decoupled" as in AdamW
    amsgrad: bool

    @property
    def moments(self) -> tuple[str, ...]:
        """Their names in the optimizer's state."""
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + self.amsgrad]

    def update(
        self,
        parameters: Sequence[Tensor],
        grads: Sequence[Tensor],
        moments: Sequence[Tensor],
        given: Tensor,
        allowed: Tensor | None = None,
    ) -> None:
        """In place. `moments` holds each kind for all parameters, then the next kind."""
        size, eps, first_rate, second_rate, weight_decay, lr = given[:6].unbind()
        for number, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
            old = moments[number :: len(parameters)]
            start = parameter
            if self.decay == "coupled":
                grad = grad + weight_decay * parameter
            elif self.decay == "decoupled":
                start = parameter * (1 - lr * weight_decay)
            first = old[0] + first_rate * (grad - old[0])
            second = old[1] + second_rate * (grad * grad - old[1])
            new = [
                first.masked_fill(first.abs() < _NEGLIGIBLE, 0),
                second.masked_fill(second < _NEGLIGIBLE, 0),
            ]
            if self.amsgrad:
                new.append(torch.maximum(old[2], new[1]))
            moved = start - size * new[0] / (new[-1].sqrt() + eps)
            for target, value in zip([*old, parameter], [*new, moved], strict=True):
                target.copy_(value if allowed is None else torch.where(allowed, value, target))
