"""The generic path: the model's own module, compiled in place for the length of a call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dc_compile.compiler import backends, just_in_time
from dc_compile.errors import CompileError
from dc_compile.kernels.ops import DTYPES
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.session import Session

_attaching = threading.Lock()


def _tensors(outputs: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor)]


def _random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


@contextmanager
def leaving_no_trace(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Put buffers and the random state back afterwards."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            yield
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)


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
        if function is None or session.compiler_off:
            return self.module._call_impl(*args, **kwargs)
        seconds = function.seconds
        try:
            mode = self.module.training, torch.is_grad_enabled()
            if mode not in self._tried:
                self._try_out(function, args, kwargs)
                self._tried.add(mode)
            if self._cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            outputs = function(*args, **kwargs)
        except Exception as error:
            if not isinstance(error, CompileError) and not just_in_time.is_compiler_error(error):
                raise
            # If the fault is the model's own, this raises it in stock's words.
            with leaving_no_trace(self.module, self._device):
                self.module._call_impl(*args, **kwargs)
            session.compiler_failed(error)
            return self.module._call_impl(*args, **kwargs)
        finally:
            session.compile_seconds += function.seconds - seconds
        if function.has_run:
            session.compiled = True
        else:
            session.turn_compiler_off("Dynamo captured no graph in the module's forward")
        return outputs

    def _try_out(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Compare with the stock module, unless that is random. A forward may edit its inputs."""

        def run(call: Callable[..., Any]) -> tuple[list[Tensor], bool]:
            copies = pytree.tree_map_only(Tensor, _fresh_copy, (args, kwargs))
            with leaving_no_trace(self.module, self._device):
                state = _random_state(self._device)
                outputs = _tensors(call(*copies[0], **copies[1]))
                return outputs, not state.equal(_random_state(self._device))

        wanted, random = run(self.module._call_impl)
        tolerance = 0.01 if self._session.options.precision == "float32" else 0.3
        if not random and not agree(run(function)[0], wanted, tolerance):
            raise CompileError("its results differ from those of the stock module")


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
