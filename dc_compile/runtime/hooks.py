"""Choose the path for a call of `fit_generator` or `_predict`. `stock` is the method downstream."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from dc_compile.errors import CompileError
from dc_compile.host import torch_model as host
from dc_compile.runtime import fused_update, loop, module_predict, predict
from dc_compile.runtime.check import keeping_modes
from dc_compile.runtime.module_path import compiled_module
from dc_compile.runtime.session import Session

_CANNOT_DISTRIBUTE = (
    "{} has a training loop of its own, which cannot be distributed. Leave out distributed."
)


def _is_stock(session: Session, method: Callable[..., Any], name: str) -> bool:
    if host.is_method_of(method, host.TorchModel, name):
        return True
    if session.has_family:
        session.packs = False
        session.use_stock(f"{name} is overridden after CompileMixin in the class's bases")
    return False


def fit_generator(
    session: Session, model: Any, stock: Callable[..., float], *args: Any, **kwargs: Any
) -> float:
    ours = _is_stock(session, stock, "fit_generator")
    session.fits_running += 1
    try:
        with compiled_module(session, model):
            if ours:
                return loop.fit(session, model, *args, **kwargs)
            return _in_its_own_loop(session, model, stock, *args, **kwargs)
    finally:
        session.fits_running -= 1


def _in_its_own_loop(
    session: Session, model: Any, stock: Callable[..., float], *args: Any, **kwargs: Any
) -> float:
    if session.options.distributed:
        raise CompileError(_CANNOT_DISTRIBUTE.format(type(model).__name__))
    fuses = host.is_deepchems(stock)
    with fused_update.fusing(host.optimizer_for(model, None)[0]) if fuses else nullcontext():
        loss = stock(*args, **kwargs)
    wanted = not session.options.deferred and not session.compiler_off and not session.has_family
    if wanted and not session.compiled:
        session.tell("this model's training loop does not call model.model, so it is not compiled")
    return loss


def predict_batches(
    session: Session, model: Any, stock: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    is_stock = _is_stock(session, stock, "_predict")
    own = host.unbound_for_stand_in(stock)
    # Stock leaves dropout off for the rest of `fit` once a callback has predicted.
    modes = keeping_modes(model.model) if session.fits_running else nullcontext()
    with modes, compiled_module(session, model):
        if own is None:
            return stock(*args, **kwargs)
        given = inspect.signature(stock).bind(*args, **kwargs).args if kwargs else args
        generator, transformers, *kinds = given
        if session.family and is_stock and not any(kinds):
            return predict.predict(
                session, model, generator, transformers, lambda *first: stock(*first, *kinds)
            )
        return module_predict.predict(session, model, own, generator, transformers, *kinds)


def _names_in(cls: type, name: str) -> tuple[str, ...] | None:
    code = getattr(inspect.unwrap(vars(cls)[name]), "__code__", None) if name in vars(cls) else None
    return code.co_names if code else None


def report_own_loops(session: Session, cls: type, mixin: type) -> None:
    """Say so if the model's code never names the way to the two hooks above."""
    found = []
    for name in ("fit_generator", "_predict"):
        overrides = (_names_in(each, name) for each in cls.__mro__[: cls.__mro__.index(mixin)])
        if any(names is not None and name not in names for names in overrides):
            found.append(f"{name} is overridden without calling super(), so it runs as it is")
    names = next(filter(None, (_names_in(each, "fit") for each in cls.__mro__)), ())
    if not any("fit" in name for name in names):
        found.append("fit has a loop of its own, which runs as it is")
    if session.options.distributed and any(reason.startswith("fit") for reason in found):
        raise CompileError(_CANNOT_DISTRIBUTE.format(cls.__name__))
    for reason in found:
        (session.note if session.options.deferred else session.tell)(reason)
