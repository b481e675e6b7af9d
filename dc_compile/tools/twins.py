"""Throwaway copies of a model, so that a tool leaves the original as it was."""

from __future__ import annotations

import copy
import operator
from dataclasses import replace
from types import CellType, FunctionType
from typing import Any

import torch

from dc_compile.compiler import backends
from dc_compile.host import torch_model as host
from dc_compile.mixin import CompileMixin, require_torch_model, with_mixin
from dc_compile.options import CompileOptions
from dc_compile.runtime.session import Session


def undeferred_options(model: Any) -> CompileOptions:
    """The model's own options, or else the defaults, set to compile at the first call."""
    require_torch_model(model)
    session = getattr(model, "_compile_session", None)
    options = replace(session.options, distributed=False) if session else CompileOptions()
    # Without a C++ compiler, a bare `compile()` runs packed. So then does the copy.
    lacking = backends.missing_cxx(options, torch.device(model.device))
    return options if lacking else replace(options, defer=False)


def twin(model: Any, options: CompileOptions | None, *, compiler: bool = True) -> Any:
    """A copy with the same weights and optimizer state: stock if `options` is None."""
    kind: type = type(model)
    kind = kind if isinstance(model, CompileMixin) else with_mixin(kind)
    copied: Any = object.__new__(kind)
    state = host.writing_nowhere(vars(model)) | {"_compile_session": None}
    # What refers to the model, as its loss function does, must come to refer to the copy.
    copies = {id(model): copied}
    vars(copied).update(copy.deepcopy(state, copies))
    for name, value in vars(copied).items():
        if isinstance(value, FunctionType):
            vars(copied)[name] = _rebound(value, copies)
    host.give_empty_directory(copied)
    if options is not None:
        chosen = options if compiler else replace(options, defer=True)
        copied._compile_session = Session.start(copied, chosen)
        copied._compile_session.compiler_off |= not compiler
    return copied


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """`deepcopy` shares a function, and so the weights in a penalty's closure."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) in (list, tuple):
        items = [_rebound(item, copies) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if not isinstance(value, FunctionType) or not value.__closure__:
        return value
    copies[id(value)] = value  # for a function that names itself
    try:
        before = [cell.cell_contents for cell in value.__closure__]
    except ValueError:  # a name that is not bound yet
        return value
    after = _rebound(before, copies)
    if after is not before:
        cells = tuple(map(CellType, after))
        function = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)
        function.__kwdefaults__ = value.__kwdefaults__
        copies[id(value)] = function
    return copies[id(value)]


def harmless(callback: Any) -> Any:
    """A ValidationCallback would save a copy's weights over the user's best checkpoint."""
    return host.without_saving(callback) if host.leaves_data_alone(callback) else callback
