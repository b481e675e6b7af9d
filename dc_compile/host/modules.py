"""Whether a model's modules are still as their library built them."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules import module as torch_module

from dc_compile.errors import Unsupported

_ELEMENTWISE_MODULES = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.Hardtanh, nn.Identity),
)
_ELEMENTWISE_FUNCTIONS = (
    *(functional.relu, functional.relu6, functional.leaky_relu, functional.elu, functional.selu),
    *(functional.celu, functional.gelu, functional.silu, functional.mish, functional.tanh),
    *(functional.sigmoid, functional.softplus, torch.relu, torch.tanh, torch.sigmoid, None),
)
_COMMON = (*_ELEMENTWISE_MODULES, nn.Linear, nn.Dropout, nn.Sequential, nn.ModuleList)
_PLAIN_VALUES = (bool, int, float, str, type(None))
_BOOKKEEPING = frozenset(vars(nn.Module()))


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def require_no_global_hooks() -> None:
    if torch_module._has_any_global_hook():
        raise Unsupported("global module hooks are registered")


def require_untouched(module: nn.Module) -> None:
    """No hook, and no method replaced on the instance."""
    kind = type(module)
    # A lazy module's only hook is the one that makes its parameters.
    lazy = kind is nn.LazyLinear and len(module._forward_pre_hooks) == 1
    if has_hooks(module) and not (lazy and not module._forward_hooks):
        raise Unsupported(f"{kind.__name__} has hooks")
    if any(callable(value) and hasattr(kind, name) for name, value in vars(module).items()):
        raise Unsupported(f"a method of {kind.__name__} has been replaced")


def is_elementwise(activation: Any) -> bool:
    """Whether it is known to treat each number alone, and alike every time."""
    return type(activation) in _ELEMENTWISE_MODULES or any(
        activation is known for known in _ELEMENTWISE_FUNCTIONS
    )


def _settings(module: nn.Module) -> Hashable:
    return tuple(
        value if isinstance(value, _PLAIN_VALUES) else id(value) if callable(value) else repr(value)
        for name, value in vars(module).items()
        if name not in _BOOKKEEPING and not name.startswith("_flat_weight")
        if not isinstance(value, torch.Tensor)
    )


def architecture(root: nn.Module, kinds: Collection[str]) -> Hashable:
    """Equal for modules that compute alike. Raises for one that is neither common nor in `kinds`.

    A kind is a package and a class, such as "dgl.GraphConv", so that naming it imports nothing.
    """
    require_no_global_hooks()
    parts = []
    for module in root.modules():
        kind = type(module)
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        if kind not in _COMMON and name not in kinds:
            raise Unsupported(f"{kind.__name__} is not among the modules that DeepChem builds")
        require_untouched(module)
        tensors = [p for p in module._parameters.values() if p is not None]
        if any(tensor.dtype != torch.float32 for tensor in tensors):
            raise Unsupported("not all parameters are float32 tensors")
        shapes = tuple(None if nn.parameter.is_lazy(p) else p.shape for p in tensors)
        parts.append((name, tuple(module._modules), _settings(module), shapes))
    return tuple(parts)


def is_lazy(root: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, root.parameters()))


def drops_out(root: nn.Module) -> bool:
    return any(type(each) is nn.Dropout and each.training and each.p for each in root.modules())


def uses_batch_statistics(root: nn.Module) -> bool:
    return any(
        isinstance(each, nn.modules.batchnorm._BatchNorm)
        and (each.training or not each.track_running_stats)
        for each in root.modules()
    )
