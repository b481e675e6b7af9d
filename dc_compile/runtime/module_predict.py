"""Predict with DeepChem's own loop, through a route, and without gradients where that is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from dc_compile.host import datasets
from dc_compile.host import torch_model as host
from dc_compile.runtime import phases
from dc_compile.runtime.gradient_use import may_need_gradients
from dc_compile.runtime.routes import FamilyRoute, ModuleRoute, Prepared, route_for
from dc_compile.runtime.session import Session


class _Module:
    """Takes the place of `model.model`. The generator and the transformers keep their grad mode."""

    def __init__(self, route: ModuleRoute) -> None:
        self._route, self._batches = route, 0
        self._packs = isinstance(route, FamilyRoute) and route.plan is not None
        self._call = route if isinstance(route, FamilyRoute) else route.model.model
        needed = route.session.needs_gradients or not torch.is_grad_enabled()
        self._drops_gradients = self._packs or not (needed or may_need_gradients(route.model.model))

    def eval(self) -> None:
        """Done before the route looked at the model."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._route.model.model, name)

    def prepare(self, batch: Any) -> Prepared:
        self._batches += 1
        with phases.phase(phases.PREPARATION):
            if not self._packs:
                return self._route.prepare(batch)
            with datasets.naming_batch(self._batches - 1), torch.no_grad():
                return self._route.prepare(batch)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with phases.phase(phases.FORWARD):
            if not self._drops_gradients:
                return self._call(*args, **kwargs)
            try:
                with torch.set_grad_enabled(False):
                    return self._call(*args, **kwargs)
            except RuntimeError as error:
                if "grad" not in str(error):
                    raise
            # The forward differentiates in some code that `may_need_gradients` could not follow.
            outputs = self._call(*args, **kwargs)
        self._drops_gradients, self._route.session.needs_gradients = False, True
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
    route = route_for(session, model)
    module = _Module(route)
    stand_in = host.StandIn(model, module, module.prepare)
    if not isinstance(route, FamilyRoute) or route.plan is None:
        return loop(stand_in, phases.each_in(phases.PREPARATION, generator), transformers, *kinds)
    chunks = None
    whole = not transformers or (not any(kinds) and host.undoes_by_row(model, transformers))
    if whole and route.family.rows_are_independent(route.plan):
        chunks = datasets.in_chunks(model, generator, route.family.chunk, route.family.large_rows)
    with route.naming(host.dataset_behind(model, generator)):
        batches = phases.each_in(phases.PREPARATION, generator if chunks is None else chunks)
        if chunks is None:
            return loop(stand_in, batches, transformers, *kinds)
        values = loop(stand_in, batches, [], *kinds)
    if not transformers or not len(values):
        return values
    return host.undo_transforms(values, transformers, np.array([len(values)]))
