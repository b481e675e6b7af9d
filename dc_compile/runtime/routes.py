"""From a generator's batch to the module's outputs: through the module itself, or its family."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from dc_compile.compiler import backends, programs
from dc_compile.errors import BadRow, Unsupported
from dc_compile.host import datasets, modules
from dc_compile.host import torch_model as host
from dc_compile.runtime import transfer
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.check import MISMATCH, MOLECULES, keeping_modes
from dc_compile.runtime.checked_code import (
    CheckedCode,
    in_precision,
    leaving_no_trace,
    tensors_in,
    unless_random,
)
from dc_compile.runtime.randomness import keeping_random_state
from dc_compile.runtime.session import Session

Prepared = tuple[Any, list[Tensor], list[Tensor]]


class ModuleRoute:
    """Serves one call of `fit` or `predict`."""

    def __init__(self, session: Session, model: Any) -> None:
        self.session, self.model = session, model
        self.device = torch.device(model.device)

    def refresh(self) -> None:
        """Called after anything may have changed the model."""

    def vet(self, dataset: Any, thorough: bool = False) -> None:
        """Raise ValueError, with its name, for an unusable row."""

    def prepare(self, batch: Sequence[Any]) -> Prepared:
        """As the model's `_prepare_batch`."""
        if self.device.type == "cuda" and host.prepares_plain_arrays(self.model, batch):
            inputs, labels, weights = (transfer.as_stock(part, self.device) for part in batch)
            return inputs, labels, weights
        return self.model._prepare_batch(batch)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.model(*args, **kwargs)

    def weight_to_turn(self, inputs: Any) -> Tensor | None:
        family = self.session.forward_family
        return family.weight_to_turn(*inputs) if family and type(inputs) is _Packed else None

    def fell_back(self, inputs: Any) -> bool:
        """Whether these prepared inputs are for the stock module of a model that has a family."""
        return self.session.has_family and type(inputs) is not _Packed

    @contextmanager
    def naming(self, dataset: Any) -> Iterator[None]:
        """Reword a complaint about some batch into one about a row of its dataset."""
        try:
            yield
        except (ValueError, AttributeError):
            if dataset is not None:
                self.vet(dataset, thorough=True)
            raise


class _Packed(NamedTuple):
    plan: Any
    batch: Any


class FamilyRoute(ModuleRoute):
    def __init__(self, session: Session, model: Any) -> None:
        super().__init__(session, model)
        assert session.forward_family is not None
        self.family = session.forward_family
        self.refresh()

    def refresh(self) -> None:
        self.plan, self._architecture = self.session.plan(self.model)

    def vet(self, dataset: Any, thorough: bool = False) -> None:
        if (
            self.plan is not None
            and self.family.checks_samples
            and host.batches_as_stock(self.model)
        ):
            with suppress(Unsupported):
                check = partial(self.family.check_samples, self.plan, thorough=thorough)
                datasets.check_samples(dataset, check)

    def prepare(self, batch: Sequence[Any]) -> Prepared:
        inputs, labels, weights = batch
        if self.plan is None:
            return super().prepare(batch)
        try:
            packed = self.family.pack(self.plan, inputs)
            if self._architecture not in self.session.checked:
                self._check(inputs)
                if self.plan is None:
                    return super().prepare(batch)
        except Unsupported as reason:
            self.session.packs = False
            self.session.use_stock(reason)
            return super().prepare(batch)
        self.session.packs = True
        labels, weights = (transfer.as_stock(part, self.device) for part in (labels, weights))
        return _Packed(self.plan, self._sent(packed)), labels, weights

    def _sent(self, packed: Any) -> Any:
        if isinstance(packed, np.ndarray):
            return transfer.upload(packed, self.device)
        if not isinstance(packed, tuple):
            return packed
        return getattr(packed, "_make", tuple)(map(self._sent, packed))

    @torch.no_grad()
    def _check(self, inputs: Any) -> None:
        model, family = self.model, self.family

        def by_stock(inputs: Any) -> list[Tensor]:
            return tensors_in(model.model(host.prepare(model, (inputs, None, None))[0]))

        if modules.is_lazy(model.model):
            by_stock(
                inputs
            )  # makes the missing parameters from the random numbers that stock would
            self.refresh()
        sample = family.sample(inputs, MOLECULES)
        with keeping_modes(model.model), keeping_random_state(self.device):
            model.model.eval()
            wanted = by_stock(sample)
            plan = family.bind(model)
            try:
                got = tensors_in(family.forward(plan, self._sent(family.pack(plan, sample))))
            except BadRow:
                raise
            except Exception:  # stock could run it, so the modules are not what the family knows
                got = []
        pairs = zip(got, wanted, strict=False)
        if len(got) != len(wanted) or not all(agree([a], [b], 0.01) for a, b in pairs):
            self.session.mismatch = MISMATCH
            self.refresh()
        self.session.checked.add(self._architecture)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        precision = self.session.options.precision
        if args and type(args[0]) is _Packed:
            return in_precision(precision, self.device, partial(self._forward, *args[0]))
        return in_precision(precision, self.device, partial(self.model.model, *args, **kwargs))

    def _forward(self, plan: Any, batch: Any) -> Any:
        session, forward, module = self.session, self.family.forward, self.model.model
        if session.options.deferred or session.compiler_off:
            return forward(plan, batch)
        if self.family.ragged or session.options.dynamic is not False:
            tensors = [leaf for leaf in pytree.tree_leaves(batch) if isinstance(leaf, Tensor)]
            if session.compiled and any(len(each) < 2 for each in tensors if each.numel()):
                return forward(plan, batch)  # Dynamo would compile anew for each such axis
            for tensor in tensors:
                torch._dynamo.maybe_mark_dynamic(tensor, 0)

        def reference() -> list[Tensor] | None:
            with leaving_no_trace(module, self.device):
                return unless_random(lambda: forward(plan, batch), self.device)

        return self._code().run(module, lambda function: function(plan, batch), forward, reference)

    def _code(self) -> CheckedCode:
        session, options = self.session, self.session.options
        key: Hashable = self._architecture, self.device
        if key not in session.programs:
            if self.family.ragged and options.dynamic is False:
                session.note("this family has no fixed shapes, so dynamic=False is ignored")
            if self.family.ragged and options.uses_inductor and self._records_cuda_graphs():
                session.note("this family has no fixed shapes, so it runs without CUDA graphs")
                settings = {**(options.options or {}), "triton.cudagraphs": False}
                options = replace(options, options=settings)
            dynamic = False if options.dynamic is False and not self.family.ragged else None
            function = programs.forward_for(self.family.forward, key, options, dynamic)
            session.programs[key] = CheckedCode(session, function)
        if self._records_cuda_graphs():
            torch.compiler.cudagraph_mark_step_begin()
        return session.programs[key]

    def _records_cuda_graphs(self) -> bool:
        return backends.uses_cuda_graphs(self.session.options, self.device)


def route_for(session: Session, model: Any) -> ModuleRoute:
    return (FamilyRoute if session.forward_family else ModuleRoute)(session, model)
