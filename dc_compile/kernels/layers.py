"""Common layers, in forms that are quicker than torch's for the families' inputs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dc_compile.kernels.segments import gather


def _mask(like: Tensor, rate: float) -> Tensor:
    dropped = round(rate * 2**16)
    words = torch.empty(like.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    mask = torch.empty_like(like)
    draws = words.view(torch.int16).as_strided(mask.shape, mask.stride())
    return mask.copy_(draws).ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))


# As an operator, since Inductor's own random numbers for CPUs are slower than torch's.
_operators = torch.library.Library("dc_compile", "FRAGMENT")
_operators.define(
    "dropout_mask(Tensor like, float rate) -> Tensor", tags=[torch.Tag.nondeterministic_seeded]
)
_operators.impl("dropout_mask", _mask, "CPU")
_operators.impl("dropout_mask", lambda like, rate: torch.empty_like(like), "Meta")


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU, torch draws one double for each element. This draws 16 bits."""
    if not rate:
        return x
    watched = torch._C._is_torch_function_mode_enabled()  # a mode expects the usual call
    if watched or x.device.type != "cpu" or x.dtype != torch.float32 or not 0.001 < rate < 0.999:
        return functional.dropout(x, rate)
    return x * torch.ops.dc_compile.dropout_mask(x.detach(), rate)


def dropout_of(module: torch.nn.Dropout, x: Tensor) -> Tensor:
    return dropout(x, module.p) if module.training else x


def gru(weights: tuple[Tensor, ...], inputs: Tensor, states: Tensor, own: Tensor | None) -> Tensor:
    """A GRU cell whose state for row i is `states[own[i]]`. Weights are in torch's order."""
    width = states.shape[1]
    sizes = [2 * width, width]
    gates, new = functional.linear(inputs, weights[0], weights[2]).split(sizes, 1)
    held = functional.linear(states, weights[1], weights[3])
    if own is not None:
        held, states = gather(held, own), gather(states, own)
    held_gates, held_new = held.split(sizes, 1)
    reset, keep = (gates + held_gates).sigmoid().chunk(2, 1)
    candidate = torch.addcmul(new, reset, held_new).tanh()
    return torch.addcmul(candidate, keep, states - candidate)


def lstm(weights: tuple[Tensor, ...], x: Tensor, state: Tensor, cell: Tensor) -> list[Tensor]:
    """One step of one layer. Dynamo does not trace `nn.LSTM`."""
    gates = functional.linear(x, weights[0], weights[2])
    gates = gates + functional.linear(state, weights[1], weights[3])
    admit, keep, new, show = gates.chunk(4, 1)
    cell = torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), new.tanh())
    return [show.sigmoid() * cell.tanh(), cell]


def recurrent_weights(module: Any, suffix: str = "") -> tuple[Tensor, ...]:
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return tuple(getattr(module, name + suffix) for name in names)
