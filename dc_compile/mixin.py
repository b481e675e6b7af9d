"""`CompileMixin`, and `compile()` for a model that was built without it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from dc_compile.compiler import backends
from dc_compile.host import torch_model as host
from dc_compile.options import CompileOptions
from dc_compile.runtime import hooks
from dc_compile.runtime.distributed import is_first_rank, require_launcher
from dc_compile.runtime.session import Session
from dc_compile.status import CompileStatus

Model = TypeVar("Model")
Self = TypeVar("Self", bound="CompileMixin")


class CompileMixin:
    """Gives a DeepChem TorchModel `compile()`. List it first among the bases."""

    _compile_session: Session | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        order = cls.__mro__
        if host.TorchModel in order[: order.index(CompileMixin)]:
            raise TypeError(
                "CompileMixin must come before the model class: "
                f"class {cls.__name__}(CompileMixin, ...)."
            )

    def compile(
        self: Self,
        fullgraph: bool = False,
        dynamic: bool | None = None,
        backend: str | Callable[..., Any] | None = None,
        mode: str | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        disable: bool = False,
        defer: bool | str = "auto",
        precision: str = "float32",
        fallback: str = "warn",
        distributed: bool = False,
        max_packed_bytes: int | None = None,
    ) -> Self:
        """Make `fit`, `predict` and their relatives faster, and return the model.

        Args:
            fullgraph: Count a graph break as a failure of the compiler.
            dynamic: False pads batches to a few fixed shapes; None chooses by device and mode.
            backend: One of torch's backends, or a callable. None is Inductor.
            mode: One of Inductor's modes, such as "max-autotune".
            options: The backend's own settings. They override the mode's.
            disable: Run as stock.
            defer: True runs packed and uncompiled until the work repays compiling. False compiles
                at the first call. "auto" defers unless one of the arguments above names a compiler.
            precision: "float32", "bfloat16" or "float16", for matrix products.
            fallback: "warn" or "error", for work that a fast path cannot reproduce.
            distributed: Under `torchrun`, share each batch of `fit` among the processes.
            max_packed_bytes: A training set that packs to more is streamed. None is 1 GiB.

        Raises:
            ValueError: An argument is not valid, or the model cannot run at all.
            CompileError: The backend or mode needs something that is not installed.
        """
        chosen = CompileOptions(
            fullgraph=fullgraph,
            dynamic=dynamic,
            backend=backend,
            mode=mode,
            options=options,
            disable=disable,
            defer=defer,
            precision=precision,
            fallback=fallback,
            distributed=distributed,
            max_packed_bytes=max_packed_bytes,
        )
        require_torch_model(self)
        backends.check_names(chosen)
        if distributed and not disable:
            require_launcher(precision)
        session = None if disable else Session.start(self, chosen)
        if session:
            hooks.report_own_loops(session, type(self), CompileMixin)
        self._compile_session = session
        return self

    def uncompile(self: Self) -> Self:
        """Return to stock behaviour, and return the model."""
        self._compile_session = None
        return self

    @property
    def compile_status(self) -> CompileStatus:
        """The path that the model takes, what has been compiled, and why not more."""
        return self._compile_session.status if self._compile_session else CompileStatus()

    # Stock's `fit`, `predict`, `evaluate` and their relatives all end in these two methods.

    def fit_generator(self, *args: Any, **kwargs: Any) -> float:
        """DeepChem's `fit_generator`, on the fast path once the model is compiled."""
        stock: Callable[..., float] = super().fit_generator  # type: ignore[misc]
        if self._compile_session is None:
            return stock(*args, **kwargs)
        return hooks.fit_generator(self._compile_session, self, stock, *args, **kwargs)

    def _predict(self, *args: Any, **kwargs: Any) -> Any:
        stock = super()._predict  # type: ignore[misc]
        if self._compile_session is None:
            return stock(*args, **kwargs)
        return hooks.predict_batches(self._compile_session, self, stock, *args, **kwargs)

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """DeepChem's `save_checkpoint`. In a distributed job, only rank 0 writes."""
        session = self._compile_session
        if not (session and session.options.distributed) or is_first_rank():
            super().save_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced = super().__reduce_ex__(protocol)
        base = vars(type(self)).get("_stock_class")
        # A class made by `with_mixin` has no name that pickle could look up.
        return reduced if base is None else (_blank, (base,), *reduced[2:])

    def __setstate__(self, state: dict[str, Any]) -> None:
        inherited = getattr(super(), "__setstate__", self.__dict__.update)
        inherited(state)
        self._compile_session = copy.deepcopy(self._compile_session)  # for a shallow copy too
        host.claim_own_directory(self)


def require_torch_model(model: object) -> None:
    if not isinstance(model, host.TorchModel):
        raise TypeError(
            f"dc_compile compiles DeepChem TorchModels, and {type(model).__name__} is not one. "
            "Wrap a torch module in deepchem.models.TorchModel first."
        )


@cache
def with_mixin(base: type) -> type:
    """A subclass of the same name that has `compile()`."""
    ours = base.__module__.startswith("deepchem.")
    namespace = {"__doc__": base.__doc__, "_stock_class": base}
    namespace["__module__"] = "dc_compile.models" if ours else base.__module__
    return type(base)(base.__name__, (CompileMixin, base), namespace)


def _blank(base: type) -> Any:
    return object.__new__(with_mixin(base))


def compile(model: Model, *args: Any, **kwargs: Any) -> Model:
    """`CompileMixin.compile` for an existing TorchModel. Changes it in place, and returns it."""
    require_torch_model(model)
    original: type = type(model)
    if not isinstance(model, CompileMixin):
        model.__class__ = with_mixin(original)
    try:
        CompileMixin.compile(model, *args, **kwargs)  # type: ignore[type-var]
    except BaseException:
        model.__class__ = original
        raise
    return model
