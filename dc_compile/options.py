"""The arguments of `compile()`, checked as far as that is possible without torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

PRECISIONS = ("float32", "bfloat16", "float16")


def require_one_of(name: str, value: object, valid: Sequence[object]) -> None:
    # Compared by type too, since 1 == True.
    if not any(isinstance(value, type(choice)) and value == choice for choice in valid):
        raise ValueError(
            f"{name}={value!r} is not valid. Use one of: {', '.join(map(repr, valid))}."
        )


def require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name}={value!r} is not valid. Use a whole number, 1 or more.")


@dataclass(frozen=True)
class CompileOptions:
    fullgraph: bool = False
    dynamic: bool | None = None
    backend: str | Callable[..., Any] | None = None
    mode: str | None = None
    options: Mapping[str, Any] | None = None
    disable: bool = False
    defer: bool | str = "auto"
    precision: str = "float32"
    fallback: str = "warn"
    distributed: bool = False
    max_packed_bytes: int | None = None

    def __post_init__(self) -> None:
        for name in ("fullgraph", "disable", "distributed"):
            require_one_of(name, getattr(self, name), (False, True))
        require_one_of("dynamic", self.dynamic, (None, False, True))
        require_one_of("defer", self.defer, ("auto", False, True))
        require_one_of("precision", self.precision, PRECISIONS)
        require_one_of("fallback", self.fallback, ("warn", "error"))
        if self.max_packed_bytes is not None:
            require_count("max_packed_bytes", self.max_packed_bytes)
        if self.options is not None:
            if not isinstance(self.options, Mapping) or not all(
                isinstance(name, str) for name in self.options
            ):
                raise ValueError(
                    f"options={self.options!r} is not valid. Use a dict of the backend's settings."
                )
            object.__setattr__(self, "options", dict(self.options))

    def __deepcopy__(self, memo: object) -> CompileOptions:
        return self  # a callable backend stays the user's own object

    @property
    def names_a_compiler(self) -> bool:
        return self.fullgraph or (self.backend, self.mode, self.options) != (None, None, None)

    @property
    def deferred(self) -> bool:
        return not self.names_a_compiler if self.defer == "auto" else bool(self.defer)

    @property
    def uses_inductor(self) -> bool:
        return self.backend in (None, "inductor")

    @property
    def autotunes(self) -> bool:
        return (self.mode or "").startswith("max-autotune")
