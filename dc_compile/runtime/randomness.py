"""Torch's random state, on the CPU and on the model's device."""

from __future__ import annotations

from contextlib import AbstractContextManager

import torch
from torch import Tensor


def random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])
