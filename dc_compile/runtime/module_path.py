"""The generic path: the model's own module, compiled in place for the length of a call."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils import _pytree as pytree

from dc_compile.compiler import backends, just_in_time
from dc_compile.errors import CompileError
from dc_compile.host.torch_model import has_hooks
from dc_compile.kernels.ops import DTYPES
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.randomness import keeping_random_state, random_state
from dc_compile.runtime.session import Session

_attaching = threading.Lock()


def _tensors(outputs: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor)]


def _snapshot(module: nn.Module) -> Callable[[], None]:
    """A function that undoes what a forward does to buffers, and to attributes by assignment."""
    tables = [table for each in module.modules() for table in (vars(each), each._buffers)]
    entries = [dict(table) for table in tables]
    values = [(buffer, buffer.clone()) for buffer in module.buffers()]

    def restore() -> None:
        for table, before in zip(tables, entries, strict=True):
            table.update(before)
        for buffer, value in values:
            buffer.data.copy_(value)

    return restore


@contextmanager
def leaving_no_trace(module: nn.Module, device: torch.device) -> Iterator[None]:
    restore = _snapshot(module)
    try:
        with keeping_random_state(device):
            yield
    finally:
        restore()


class CompiledModule:
    """Stands in for a module's `__call__`, through the attribute that `Module.compile` uses."""

    def __init__(self, session: Session, module: nn.Module, device: torch.device) -> None:
        options = session.options
        self.module, self.users = module, 0
        self._session, self._device = session, device
        self._tried: set[tuple[bool, bool]] = set()
        self._function: just_in_time.JustInTime | None = None
        self._cuda_graphs = False
        if not options.deferred and not session.compiler_off:
            self._cuda_graphs = backends.uses_cuda_graphs(options, device)
            self._function = just_in_time.JustInTime(
                module._call_impl, options, fullgraph=options.fullgraph, dynamic=options.dynamic
            )

    @property
    def graphs(self) -> int:
        return self._function.graphs if self._function else 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        precision = self._session.options.precision
        if precision == "float32":
            return self._call(args, kwargs)
        with torch.autocast(self._device.type, DTYPES[precision]):
            outputs = self._call(args, kwargs)
        return pytree.tree_map_only(
            Tensor, lambda t: t.float() if t.dtype == DTYPES[precision] else t, outputs
        )

    def _call(self, args: Any, kwargs: Any) -> Any:
        session, function = self._session, self._function
        if function is None or session.compiler_off or self._has_hooks():
            return self.module._call_impl(*args, **kwargs)
        mode = self.module.training, torch.is_grad_enabled()
        first = mode not in self._tried
        wanted = self._stock_outputs(args, kwargs) if first else None
        restore = _snapshot(self.module) if first else lambda: None
        seconds = function.seconds
        try:
            if self._cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            outputs = function(*args, **kwargs)
            tolerance = 0.01 if session.options.precision == "float32" else 0.3
            if wanted is not None and not agree(_tensors(outputs), wanted, tolerance):
                raise CompileError("its results differ from those of the stock module")
        except Exception as error:
            if not isinstance(error, CompileError) and not just_in_time.is_compiler_error(error):
                raise
            restore()
            # If the fault is the model's own, this raises it in stock's words.
            outputs = self.module._call_impl(*args, **kwargs)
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

    def _has_hooks(self) -> bool:
        """Compiled code does not notice a hook that is added later, so hooks keep it out."""
        hooked = [each for each in self.module.modules() if has_hooks(each)]
        # A lazy module's hook removes itself in the first call.
        if not all(isinstance(each, LazyModuleMixin) for each in hooked):
            self._session.use_stock(f"{type(hooked[0]).__name__} has hooks")
        return bool(hooked)

    def _stock_outputs(self, args: Any, kwargs: Any) -> list[Tensor] | None:
        """From a copy, since a forward may change its module. None if that says nothing."""
        try:
            twin = copy.deepcopy(self.module, {id(p): p for p in self.module.parameters()})
        except (RuntimeError, TypeError):
            return None
        args, kwargs = pytree.tree_map_only(Tensor, _fresh_copy, (args, kwargs))
        with keeping_random_state(self._device):
            state = random_state(self._device)
            outputs = _tensors(twin._call_impl(*args, **kwargs))
            return outputs if state.equal(random_state(self._device)) else None


def _fresh_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def compiled_module(session: Session, model: Any) -> AbstractContextManager[None]:
    """While this lasts, calling `model.model` runs compiled code, whoever calls it.

    A family's stock module is left alone: it takes minutes to compile, and then runs slower.
    """
    options = session.options
    if session.family or (options.deferred and options.precision == "float32"):
        return nullcontext()
    return _attached(session, model.model, torch.device(model.device))


@contextmanager
def _attached(session: Session, module: nn.Module, device: torch.device) -> Iterator[None]:
    with _attaching:
        stand_in = session.programs.get("module")
        if stand_in is None or stand_in.module is not module:
            stand_in = session.programs["module"] = CompiledModule(session, module, device)
        # A module that the user compiled keeps that code.
        ours = module._compiled_call_impl in (None, stand_in)
        if ours:
            stand_in.users += 1
            module._compiled_call_impl = stand_in
    try:
        yield
    finally:
        with _attaching:
            stand_in.users -= ours
            if ours and not stand_in.users:
                del module._compiled_call_impl
