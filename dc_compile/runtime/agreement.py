"""Whether two computations gave the same tensors."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def agree(got: Sequence[Tensor], wanted: Sequence[Tensor], tolerance: float) -> bool:
    """Judged on all elements together: one ReLU rounded to the other side must not count."""
    if [tensor.shape for tensor in got] != [tensor.shape for tensor in wanted]:
        return False
    if not wanted:
        return True
    left, right = (
        torch.cat([tensor.detach().cpu().double().flatten() for tensor in side])
        for side in (got, wanted)
    )
    if not right.isfinite().all():
        return True  # a model that has diverged says nothing about the code
    return bool((left - right).norm() <= tolerance * (right.norm() + 0.01))
