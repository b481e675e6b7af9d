"""Predict with DeepChem's own loop, through a route, and without gradients where that is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from dc_compile.host import datasets
from dc_compile.host import torch_model as host
from dc_compile.runtime.gradient_use import may_need_gradients
from dc_compile.runtime.routes import FamilyRoute, ModuleRoute, Prepared, route_for
from dc_compile.runtime.session import Session


class _Module:
    """Takes the place of `model.model`. The generator and the transformers keep their grad mode."""

    def __init__(self, route: ModuleRoute, watches: bool) -> None:
        self._route, self._watches = route, watches
        self._batches = 0
        self._look()

    def _look(self) -> None:
        route = self._route
        packed = isinstance(route, FamilyRoute) and route.plan is not None
        self._gradients = torch.is_grad_enabled() and (
            route.session.needs_gradients or (not packed and may_need_gradients(route.model.model))
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._route.model.model, name)

    def prepare(self, batch: Any) -> Prepared:
        route = self._route
        self._batches += 1
        if not isinstance(route, FamilyRoute):
            return route.prepare(batch)
        if self._watches and self._batches > 1:  # a user's generator may change the model
            route.refresh()
            self._look()
        with datasets.naming_batch(self._batches - 1):
            if route.plan is None:
                return route.prepare(batch)
            with torch.no_grad():
                return route.prepare(batch)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._gradients or not torch.is_grad_enabled():
            return self._route(*args, **kwargs)
        try:
            with torch.no_grad():
                return self._route(*args, **kwargs)
        except RuntimeError as error:
            if "grad" not in str(error):
                raise
        # The forward differentiates in some code that `may_need_gradients` could not follow.
        outputs = self._route(*args, **kwargs)
        self._gradients = self._route.session.needs_gradients = True
        return outputs


def predict(
    session: Session,
    model: Any,
    loop: Callable[..., Any],
    generator: Iterable[Any],
    transformers: Sequence[Any],
    *kinds: Any,
) -> Any:
    """`loop` is a `_predict` of DeepChem's, unbound. `kinds` are its last two arguments."""
    host.ensure_built(model)
    model.model.eval()
    route, dataset = route_for(session, model), host.dataset_behind(model, generator)
    module = _Module(route, watches=dataset is None)
    stand_in = host.StandIn(model, module, module.prepare)
    chunks = None
    if isinstance(route, FamilyRoute) and route.plan is not None:
        whole = not transformers or (not any(kinds) and host.undoes_by_row(model, transformers))
        if whole and route.family.rows_are_independent(route.plan):
            chunks = datasets.in_chunks(model, generator, route.family.chunk)
    with route.naming(dataset):
        if chunks is None:
            return loop(stand_in, generator, transformers, *kinds)
        values = loop(stand_in, chunks, [], *kinds)
    if not transformers or not len(values):
        return values
    return host.undo_transforms(values, transformers, np.array([len(values)]))
