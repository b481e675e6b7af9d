"""A `compile()` for DeepChem's PyTorch models that makes them faster.

Importing this package loads neither torch nor DeepChem. Each name does so when it is first used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dc_compile.errors import CompileError, CompileWarning, DataWarning
from dc_compile.status import CompileStatus

if TYPE_CHECKING:
    from dc_compile import models
    from dc_compile.mixin import CompileMixin, compile
    from dc_compile.screening.predictor import Predictor, load_predictor
    from dc_compile.tools.benchmark import benchmark
    from dc_compile.tools.explain import explain
    from dc_compile.tools.explanation import Explanation
    from dc_compile.tools.export import export
    from dc_compile.tools.freesolv import load_freesolv
    from dc_compile.tools.profile import profile
    from dc_compile.tools.profile_result import Profile
    from dc_compile.tools.read_molecules import read_molecules
    from dc_compile.tools.results import Benchmark
    from dc_compile.tools.verify import Verification, verify

__version__ = "0.1.0"

__all__ = [
    "Benchmark",
    "CompileError",
    "CompileMixin",
    "CompileStatus",
    "CompileWarning",
    "DataWarning",
    "Explanation",
    "Predictor",
    "Profile",
    "Verification",
    "benchmark",
    "compile",
    "explain",
    "export",
    "load_freesolv",
    "load_predictor",
    "models",
    "profile",
    "read_molecules",
    "verify",
]

_HOMES = {
    "CompileMixin": "mixin",
    "compile": "mixin",
    "Benchmark": "tools.results",
    "benchmark": "tools.benchmark",
    "Explanation": "tools.explanation",
    "explain": "tools.explain",
    "Profile": "tools.profile_result",
    "profile": "tools.profile",
    "read_molecules": "tools.read_molecules",
    "export": "tools.export",
    "Predictor": "screening.predictor",
    "load_predictor": "screening.predictor",
    "load_freesolv": "tools.freesolv",
    "Verification": "tools.verify",
    "verify": "tools.verify",
}


def __getattr__(name: str) -> Any:
    if name == "models":
        return import_module("dc_compile.models")
    if name not in _HOMES:
        raise AttributeError(f"module 'dc_compile' has no attribute {name!r}")
    return getattr(import_module(f"dc_compile.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
