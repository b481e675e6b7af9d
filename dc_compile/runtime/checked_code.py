"""A forward under `torch.compile`: checked when it is new, and given up when it fails."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dc_compile.compiler.just_in_time import JustInTime
from dc_compile.errors import CompileError
from dc_compile.kernels.ops import DTYPES
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.randomness import keeping_random_state, random_state

if TYPE_CHECKING:  # the tools use this module without importing DeepChem
    from dc_compile.runtime.session import Session


def tensors_in(outputs: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor)]


def snapshot(module: nn.Module) -> Callable[[], None]:
    """A function that undoes what a forward does to buffers, and to attributes by assignment."""
    tables = [table for each in module.modules() for table in (vars(each), each._buffers)]
    entries = [dict(table) for table in tables]
    values = [(b, b.clone()) for b in module.buffers() if not nn.parameter.is_lazy(b)]

    def restore() -> None:
        for table, before in zip(tables, entries, strict=True):
            table.update(before)
        for buffer, value in values:
            buffer.data.copy_(value)

    return restore


@contextmanager
def leaving_no_trace(module: nn.Module, device: torch.device) -> Iterator[None]:
    restore = snapshot(module)
    try:
        with keeping_random_state(device):
            yield
    finally:
        restore()


def unless_random(forward: Callable[[], Any], device: torch.device) -> list[Tensor] | None:
    """The forward's tensors, if it draws no random number."""
    with keeping_random_state(device):
        state = random_state(device)
        outputs = tensors_in(forward())
        return outputs if state == random_state(device) else None


def in_precision(precision: str, device: torch.device, forward: Callable[[], Any]) -> Any:
    """Under autocast, with results in float32."""
    if precision == "float32":
        return forward()
    with torch.autocast(device.type, DTYPES[precision]):
        outputs = forward()
    return pytree.tree_map_only(
        Tensor, lambda t: t.float() if t.dtype == DTYPES[precision] else t, outputs
    )


class CheckedCode:
    def __init__(self, session: Session, function: JustInTime) -> None:
        self.function, self._session = function, session
        self._tried: set[Hashable] = set()

    @property
    def graphs(self) -> int:
        return self.function.graphs

    def run(
        self,
        module: nn.Module,
        call: Callable[[Callable[..., Any]], Any],
        uncompiled: Callable[..., Any],
        reference: Callable[[], list[Tensor] | None],
    ) -> Any:
        """`call` gives the arguments to a function. `reference` must leave no trace."""
        session, function = self._session, self.function
        mode = module.training, torch.is_grad_enabled()
        wanted = None if mode in self._tried else reference()
        restore, seconds = snapshot(module), function.seconds
        try:
            outputs = call(function)
            tolerance = 0.01 if session.options.precision == "float32" else 0.3
            if wanted is not None and not agree(tensors_in(outputs), wanted, tolerance):
                raise CompileError("its results differ from those of the stock module")
        except Exception as error:
            restore()
            # If the fault is the model's own, this raises it in stock's words.
            outputs = call(uncompiled)
            if session.options.fallback == "error":
                restore()
            session.compiler_failed(error)
            return outputs
        finally:
            session.compile_seconds += function.seconds - seconds
        self._tried.add(mode)
        if function.has_run:
            session.compiled = True
        else:
            session.turn_compiler_off("Dynamo captured no graph in the module's forward")
        return outputs
