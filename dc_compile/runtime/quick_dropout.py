"""Give a module's large `nn.Dropout` layers our quicker masks, for the length of one forward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from dc_compile.host.modules import has_hooks
from dc_compile.kernels.layers import dropout_of

_FEWEST_ELEMENTS = 1 << 16  # below this there is little to gain, and stock's masks are kept


def layers_in(root: nn.Module) -> list[nn.Dropout]:
    plain = (each for each in root.modules() if type(each) is nn.Dropout and not each.inplace)
    return [each for each in plain if each._compiled_call_impl is None]


def _call(layer: nn.Dropout, *args: Any, **kwargs: Any) -> Any:
    large = len(args) == 1 and type(args[0]) is Tensor and args[0].numel() >= _FEWEST_ELEMENTS
    watched = has_hooks(layer) or nn.modules.module._has_any_global_hook()
    if not large or watched or "forward" in vars(layer) or args[0].is_sparse or args[0].is_nested:
        return layer._call_impl(*args, **kwargs)
    return dropout_of(layer, args[0])


@contextmanager
def on(layers: Sequence[nn.Dropout]) -> Iterator[None]:
    try:
        for layer in layers:
            vars(layer)["_compiled_call_impl"] = partial(_call, layer)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("_compiled_call_impl", None)
