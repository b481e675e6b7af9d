"""Loss scaling for float16, with its state in a tensor so that no step waits for the host."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

SCALE, GOOD_STEPS, SKIPPED = range(3)
GROWTH_INTERVAL = 2000


def initial_state(device: torch.device) -> Tensor:
    return torch.tensor([2.0**12, 0.0, 0.0], device=device)


def unscale(grads: Sequence[Tensor], state: Tensor) -> tuple[list[Tensor], Tensor]:
    """The true gradients, and whether all are finite.

    Updates `state`: an overflow halves the scale and counts a skip, a long calm doubles it.
    """
    scale, good_steps, skipped = state.clone().unbind()
    finite = torch.stack([grad.isfinite().all() for grad in grads]).all()
    grow = good_steps + 1 >= GROWTH_INTERVAL
    calm = torch.stack([torch.where(grow, scale * 2, scale), (good_steps + 1) * ~grow, skipped])
    overflow = torch.stack([scale / 2, torch.zeros_like(scale), skipped + 1])
    state.copy_(torch.where(finite, calm, overflow))
    return [grad / scale for grad in grads], finite
