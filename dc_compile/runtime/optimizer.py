"""Update with the state of the model's own Adam or AdamW, leaving its `param_groups` alone."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import optimizer as torch_optimizer

from dc_compile.kernels import adam

_HOOKED = "parameters or the optimizer have hooks, so the update runs outside the compiled step"
_SPECIAL = ("maximize", "capturable", "differentiable", "fused")


def obstacle_in(optimizer: Any) -> str | None:
    """Why only the optimizer's own `step` will do, if that is so."""
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW):
        return f"{type(optimizer).__name__} updates outside the compiled step"
    step = optimizer.__dict__.get("step")
    if (
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or torch_optimizer._global_optimizer_pre_hooks
        or torch_optimizer._global_optimizer_post_hooks
        or (step is not None and not hasattr(step, "_wrapped_by_lr_sched"))
    ):
        return _HOOKED
    if any(group.get(name) for group in optimizer.param_groups for name in _SPECIAL):
        return "the optimizer has special settings, so it updates outside the compiled step"
    return None


def obstacle_to_fusing(optimizer: Any, parameters: Sequence[Tensor]) -> str | None:
    """Why the update cannot be part of the compiled step, if it cannot."""
    if obstacle := obstacle_in(optimizer):
        return obstacle
    members = set(map(id, optimizer.param_groups[0]["params"]))
    if len(optimizer.param_groups) > 1 or not all(
        id(parameter) in members and parameter.requires_grad for parameter in parameters
    ):
        return "not all parameters are trained alike, so the update runs outside the compiled step"
    if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters):
        return _HOOKED
    return None


def kind_of(optimizer: Any, group: dict[str, Any] | None = None) -> adam.Adam:
    group = group or optimizer.param_groups[0]
    decoupled = isinstance(optimizer, torch.optim.AdamW) or group.get("decoupled_weight_decay")
    decay = "decoupled" if decoupled else "coupled"
    return adam.Adam(decay if group["weight_decay"] else "none", bool(group["amsgrad"]))


def identity(optimizer: Any, parameters: Sequence[Tensor]) -> Hashable:
    """Changes when an `AdamState` goes stale: a restore replaces the state's tensors."""
    states = [optimizer.state.get(parameter) or {} for parameter in parameters]
    return kind_of(optimizer), tuple(id(value) for state in states for value in state.values())


def steps_differ(optimizer: Any, parameters: Sequence[Tensor]) -> bool:
    """True once some parameters have been frozen for a while."""
    return len({float(optimizer.state.get(p, {}).get("step", 0)) for p in parameters}) > 1


class AdamState:
    def __init__(self, optimizer: Any, parameters: Sequence[Tensor]) -> None:
        self.kind = kind_of(optimizer)
        self._optimizer = optimizer
        states = [optimizer.state[parameter] for parameter in parameters]
        for state, parameter in zip(states, parameters, strict=True):
            # A restore on a GPU puts the count there, where reading it would make the host wait.
            state["step"] = state.get("step", torch.zeros((), dtype=torch.float32)).cpu()
            for name in self.kind.moments:
                fresh = name not in state
                state[name] = torch.zeros_like(parameter) if fresh else state[name].contiguous()
        self.moments = [state[name] for name in self.kind.moments for state in states]
        self._counts = [state["step"].numpy() for state in states]
        self._device_count = parameters[0].new_zeros(())

    def _next_step(self) -> int:
        return int(self._counts[0]) + 1

    def rates(self) -> np.ndarray:
        group = self._optimizer.param_groups[0]
        settings = float(group["lr"]), group["betas"], group["eps"], group["weight_decay"]
        return np.array(adam.rates(self._next_step(), *settings), np.float32)

    def count(self, steps: int) -> None:
        total = int(self._counts[0]) + steps
        for count in self._counts:
            count.fill(total)
        self._optimizer._opt_called = True  # or a schedule warns that it ran first

    def update(self, parameters: list[Tensor], grads: list[Tensor]) -> None:
        """Without the compiler: torch's own fused kernel."""
        counts = [self._device_count.fill_(self._next_step())] * len(parameters)
        group = self._optimizer.param_groups[0]
        fused_adam(self.kind, group, parameters, grads, self.moments, counts)


def fused_adam(
    kind: adam.Adam,
    group: dict[str, Any],
    parameters: list[Tensor],
    grads: list[Any],
    moments: list[Tensor],
    counts: list[Tensor],
) -> None:
    """`moments` holds each kind for all parameters, then the next. `counts` include this step."""
    size = len(parameters)
    fused = torch._fused_adamw_ if kind.decay == "decoupled" else torch._fused_adam_
    fused(
        parameters,
        grads,
        moments[:size],
        moments[size : 2 * size],
        moments[2 * size :],
        counts,
        lr=float(group["lr"]),
        beta1=float(group["betas"][0]),
        beta2=float(group["betas"][1]),
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=kind.amsgrad,
        maximize=False,
    )
