"""Whether a module's forward may need autograd even in prediction, as a force field's does."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module
from torch.nn.modules.lazy import LazyModuleMixin

from dc_compile.host.modules import has_hooks

_TELLING = frozenset(
    [
        *("autograd", "backward", "grad", "grad_fn", "jacobian", "hessian", "retain_grad"),
        *("requires_grad", "requires_grad_", "is_grad_enabled", "enable_grad", "register_hook"),
    ]
)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@lru_cache(maxsize=256)
def _mentions_gradients(kind: type[nn.Module]) -> bool:
    """Follows `forward` into the methods that it names, and the functions of its own package."""
    waiting = [vars(base).get("forward") for base in kind.__mro__]
    seen = set()
    while waiting:
        function = waiting.pop()
        function = inspect.unwrap(function) if callable(function) else None
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        names = set(_names(function.__code__))
        if not _TELLING.isdisjoint(names):
            return True
        package = (function.__module__ or "").partition(".")[0]
        for name in names:
            if not hasattr(nn.Module, name):
                waiting.append(getattr(kind, name, None))
            found = function.__globals__.get(name)
            if isinstance(found, FunctionType) and (found.__module__ or "").startswith(package):
                waiting.append(found)
    return False


def may_need_gradients(root: nn.Module) -> bool:
    """A hook might keep an activation to differentiate later, so any hook counts."""
    waiting, seen = [root], set()
    while waiting:  # `modules()` builds every name, which would show in a small prediction
        module = waiting.pop()
        if module is None or module in seen:
            continue
        seen.add(module)
        kind: Any = type(module)
        hooked = has_hooks(module) and not isinstance(module, LazyModuleMixin)
        if hooked or _mentions_gradients(kind) or "forward" in module.__dict__:
            return True
        waiting += module._modules.values()  # type: ignore[arg-type]
    return bool(torch_module._has_any_global_hook())
