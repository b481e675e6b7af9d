"""Every TorchModel of the installed DeepChem, by its own name, with `compile()`."""

from __future__ import annotations

from typing import Any

from dc_compile.host.torch_model import model_classes
from dc_compile.mixin import with_mixin


def __getattr__(name: str) -> Any:
    base = None if name.startswith("_") else model_classes().get(name)
    if base is None:
        raise AttributeError(
            f"DeepChem has no TorchModel named {name!r} here. Some need an optional package, such "
            f"as dgl or transformers. These are available: {', '.join(__dir__())}."
        )
    return with_mixin(base)


def __dir__() -> list[str]:
    return sorted(model_classes())
