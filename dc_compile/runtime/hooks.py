"""Choose the path for a call of `fit_generator` or `_predict`. `stock` is the method downstream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from dc_compile.host import torch_model as host
from dc_compile.runtime import loop, predict
from dc_compile.runtime.check import keeping_modes
from dc_compile.runtime.module_path import compiled_module
from dc_compile.runtime.session import Session


def _is_stock(session: Session, method: Callable[..., Any], name: str) -> bool:
    if host.is_method_of(method, host.TorchModel, name):
        return True
    if session.family:
        session.use_stock(f"{name} is overridden after CompileMixin in the class's bases")
    return False


def fit_generator(
    session: Session, model: Any, stock: Callable[..., float], *args: Any, **kwargs: Any
) -> float:
    ours = _is_stock(session, stock, "fit_generator")
    session.fits_running += 1
    try:
        with compiled_module(session, model):
            return loop.fit(session, model, *args, **kwargs) if ours else stock(*args, **kwargs)
    finally:
        session.fits_running -= 1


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

    plain = _is_stock(session, stock, "_predict") and not uncertainty and not other_output_types
    # Stock leaves dropout off for the rest of `fit` once a callback has predicted.
    with keeping_modes(model.model) if session.fits_running else nullcontext():
        if session.family and plain:
            return predict.predict(session, model, generator, transformers, by_stock)
        with compiled_module(session, model):
            return by_stock(generator, transformers)
