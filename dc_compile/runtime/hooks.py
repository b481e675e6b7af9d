"""Choose the path for a call of `fit_generator` or `_predict`. `stock` is the method downstream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from dc_compile.errors import CompileError
from dc_compile.host import torch_model as host
from dc_compile.runtime import fused_update, loop, module_predict, predict
from dc_compile.runtime.check import keeping_modes
from dc_compile.runtime.module_path import compiled_module
from dc_compile.runtime.session import Session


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
        raise CompileError(
            f"{type(model).__name__} has a training loop of its own, which cannot be distributed. "
            "Leave out distributed."
        )
    fuses = host.is_deepchems(stock)
    with fused_update.fusing(host.optimizer_for(model, None)[0]) if fuses else nullcontext():
        loss = stock(*args, **kwargs)
    wanted = not session.options.deferred and not session.compiler_off and not session.has_family
    if wanted and not session.compiled:
        session.tell("this model's training loop does not call model.model, so it is not compiled")
    return loss


def predict_batches(
    session: Session,
    model: Any,
    stock: Callable[..., Any],
    generator: Iterable[Any],
    transformers: Sequence[Any],
    uncertainty: bool,
    other_output_types: Any,
) -> Any:
    def by_stock(batches: Iterable[Any], transformers: Sequence[Any]) -> Any:
        return stock(batches, transformers, uncertainty, other_output_types)

    is_stock = _is_stock(session, stock, "_predict")
    # Stock leaves dropout off for the rest of `fit` once a callback has predicted.
    with keeping_modes(model.model) if session.fits_running else nullcontext():
        if session.family and is_stock and not uncertainty and not other_output_types:
            return predict.predict(session, model, generator, transformers, by_stock)
        with compiled_module(session, model):
            if own := host.unbound_for_stand_in(stock):
                arguments = generator, transformers, uncertainty, other_output_types
                return module_predict.predict(session, model, own, *arguments)
            return by_stock(generator, transformers)
