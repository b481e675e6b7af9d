"""The generic path: the model's own module, compiled in place for the length of a call."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils import _pytree as pytree

from dc_compile.compiler import backends
from dc_compile.compiler.just_in_time import JustInTime
from dc_compile.host.modules import has_hooks
from dc_compile.runtime import phases
from dc_compile.runtime.checked_code import CheckedCode, in_precision, unless_random
from dc_compile.runtime.session import Session

_attaching = threading.Lock()


class CompiledModule:
    """Stands in for a module's `__call__`, through the attribute that `Module.compile` uses."""

    def __init__(self, session: Session, module: nn.Module, device: torch.device) -> None:
        options = session.options
        self.module, self.users = module, 0
        self._session, self._device = session, device
        self._code: CheckedCode | None = None
        self._cuda_graphs = False
        if not options.deferred and not session.compiler_off:
            self._cuda_graphs = backends.uses_cuda_graphs(options, device)
            function = JustInTime(
                module._call_impl, options, fullgraph=options.fullgraph, dynamic=options.dynamic
            )
            self._code = CheckedCode(session, function)

    @property
    def graphs(self) -> int:
        return self._code.graphs if self._code else 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        precision = self._session.options.precision
        with phases.phase(phases.FORWARD):
            return in_precision(precision, self._device, lambda: self._call(args, kwargs))

    def _call(self, args: Any, kwargs: Any) -> Any:
        if self._code is None or self._session.compiler_off or self._has_hooks():
            return self.module._call_impl(*args, **kwargs)
        if self._cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        return self._code.run(
            self.module,
            lambda function: function(*args, **kwargs),
            self.module._call_impl,
            lambda: self._stock_outputs(args, kwargs),
        )

    def _has_hooks(self) -> bool:
        """Compiled code does not notice a hook that is added later, so hooks keep it out."""
        hooked = [each for each in self.module.modules() if has_hooks(each)]
        # A lazy module's hook removes itself in the first call.
        if not all(isinstance(each, LazyModuleMixin) for each in hooked):
            self._session.use_stock(f"{type(hooked[0]).__name__} has hooks")
        elif hooked:
            self._session.note("the stock module runs while a lazy layer has no parameters")
        return bool(hooked)

    def _stock_outputs(self, args: Any, kwargs: Any) -> list[Tensor] | None:
        """From a copy, since a forward may change its module. None if that says nothing."""
        try:
            twin = copy.deepcopy(self.module, {id(p): p for p in self.module.parameters()})
            # A forward may also change a graph that it is given.
            args, kwargs = pytree.tree_map(_fresh_copy, (args, kwargs))
        except (RuntimeError, TypeError):
            return None
        return unless_random(lambda: twin._call_impl(*args, **kwargs), self._device)


def _fresh_copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return copy.deepcopy(value)


def compiled_module(session: Session, model: Any) -> AbstractContextManager[None]:
    """While this lasts, calling `model.model` runs compiled code, whoever calls it.

    A family's stock module is left alone: it takes minutes to compile, and then runs slower.
    """
    options = session.options
    if session.has_family or (options.deferred and options.precision == "float32"):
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
