"""Adam and AdamW through torch's fused kernel, for any model, with `param_groups` left alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from dc_compile.runtime import interrupts, phases
from dc_compile.runtime.optimizer import fused_adam, kind_of, obstacle_in


def _is_plain(parameter: Tensor, first: Tensor) -> bool:
    """The kernel walks through raw memory, and checks nothing."""
    grad = parameter.grad
    return (
        type(parameter) is Parameter
        and type(grad) is Tensor
        and parameter.dtype is grad.dtype is torch.float32
        and parameter.layout is grad.layout is torch.strided
        and parameter.device == first.device
        and _in_memory_order(parameter).is_contiguous()
        and _lie_alike(grad, parameter)
    )


def _lie_alike(tensor: Tensor, parameter: Tensor) -> bool:
    if parameter.is_contiguous():  # the stride of an axis of length 1 says nothing
        return tensor.is_contiguous()
    return tensor.stride() == parameter.stride()


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim != 2 or tensor.is_contiguous() else tensor.t()


def _update_group(optimizer: Any, group: dict[str, Any], parameters: list[Tensor]) -> None:
    kind, device = kind_of(optimizer, group), parameters[0].device
    states = [optimizer.state[parameter] for parameter in parameters]
    for state, parameter in zip(states, parameters, strict=True):
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32)
            state.update({name: torch.zeros_like(parameter) for name in kind.moments})
        elif not state["step"].is_cpu:  # as after a restore on a GPU
            state["step"] = state["step"].cpu()
    counts = [state["step"] for state in states]
    torch._foreach_add_(counts, 1)
    if device.type != "cpu":
        numbers = [count.item() for count in counts]
        sent = {n: torch.full((), n, dtype=torch.float32, device=device) for n in set(numbers)}
        counts = [sent[number] for number in numbers]
    moments = [state[name] for name in kind.moments for state in states]
    grads: list[Any] = [parameter.grad for parameter in parameters]
    parameters, grads, moments = (
        list(map(_in_memory_order, x)) for x in (parameters, grads, moments)
    )
    fused_adam(kind, group, parameters, grads, moments, counts)


def _state_fits(optimizer: Any, group: dict[str, Any], parameter: Tensor) -> bool:
    state = optimizer.state.get(parameter)
    if not state:
        return True
    moments = [state.get(name) for name in ("exp_avg", "exp_avg_sq")]
    moments += [state.get("max_exp_avg_sq")] if group["amsgrad"] else []
    return state["step"].dtype is torch.float32 and all(
        each is not None
        and each.shape == parameter.shape
        and each.dtype is torch.float32
        and _lie_alike(each, parameter)
        for each in moments
    )


@torch.no_grad()
def _fused(optimizer: Any) -> bool:
    """False, with nothing changed, for an update that only the optimizer itself can make."""
    work = []
    for group in optimizer.param_groups:
        parameters = [p for p in group["params"] if p.grad is not None]
        if parameters:
            work.append((group, parameters))
            if parameters[0].device.type not in ("cpu", "cuda") or not all(
                _is_plain(p, parameters[0]) and _state_fits(optimizer, group, p) for p in parameters
            ):
                return False
    for group, parameters in work:
        _update_group(optimizer, group, parameters)
    optimizer._opt_called = True  # or a schedule warns that it ran first
    return True


def step(optimizer: Any, fuse: bool = True) -> None:
    """`optimizer.step()`, fused where that is the same."""
    interrupts.hold()
    with phases.phase(phases.OPTIMIZER):
        if not fuse or obstacle_in(optimizer) or not _fused(optimizer):
            optimizer.step()


@contextmanager
def fusing(optimizer: Any) -> Iterator[None]:
    """The same for a loop of DeepChem's that calls `step` itself."""
    if obstacle_in(optimizer):
        yield
        return
    own, before = optimizer.step, vars(optimizer).get("step")

    def fused_step(*args: Any, **kwargs: Any) -> Any:
        with phases.phase(phases.OPTIMIZER):
            if args or kwargs or obstacle_in(optimizer) or not _fused(optimizer):
                return own(*args, **kwargs)
        return None

    fused_step._wrapped_by_lr_sched = True  # type: ignore[attr-defined]
    optimizer.step = fused_step
    try:
        yield
    finally:
        del optimizer.step
        if before is not None:
            optimizer.step = before
