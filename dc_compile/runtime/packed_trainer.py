"""Train a family's model on packed batches. What cannot be packed goes to the stock module."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from dc_compile.data.labels import missing_labels
from dc_compile.errors import BadRow, Unsupported
from dc_compile.families.base import Binding
from dc_compile.host import datasets
from dc_compile.host import torch_model as host
from dc_compile.host.datasets import Source
from dc_compile.runtime import check, optimizer, steps
from dc_compile.runtime.feeds import Feed, PackedRows
from dc_compile.runtime.module_trainer import ModuleTrainer, without_missing_labels
from dc_compile.runtime.runner import Runner
from dc_compile.runtime.session import Session

# A block of batches is cut, and sent to the device, in one pass.
_BLOCK_MOLECULES, _BLOCK_BATCHES = 1024, 128


class PackedTrainer(ModuleTrainer):
    def __init__(self, session: Session, model: Any, *arguments: Any) -> None:
        super().__init__(session, model, *arguments)
        assert session.family is not None
        self._family = session.family
        self._binding = session.bind(model)
        self._runner: Runner | None = None
        self._announced = 0
        self._feed: Feed | None = None
        self._unpackable = False
        self._step: Any = None
        self._step_identity: object = None

    def losses(self, generator: Iterable[Any]) -> Generator[Tensor, None, None]:
        model = self.model
        if self._ranks:
            self._vet_labels(generator)
            generator = self._ranks.share(generator)
        request = host.request_behind(model, generator, self._family.model_class)
        if request is None or not self._family.reads_datasets(model):
            self._vet_labels(generator)
            for number, batch in enumerate(generator):
                self.refresh()  # a generator is the user's code, as a callback is
                self._restore_once()
                with datasets.naming_batch(number):
                    yield from self._prepared_batch(batch)
                self.settle()
            return
        if self._binding is None:
            datasets.check_samples(request.dataset, partial(self._family.check_samples, model))
        source = None if request.pad_batches else datasets.open_source(request.dataset)
        if source is None or self._binding is None:
            self._vet_labels(generator)
        if source is None:
            for records in datasets.own_batches(request, model.batch_size):
                count = len(records.rows)
                yield from self._run(datasets.InMemory(records), np.arange(count), count)
                self._feed = None
        else:
            yield from self._epochs(request, source)
        generator.close()  # type: ignore[attr-defined]

    def _epochs(self, request: host.DatasetRequest, source: Source) -> Iterator[Tensor]:
        self._announced = request.epochs * source.size
        for epoch in range(request.epochs):
            if epoch and self.watches_data:
                source, self._feed = datasets.open_source(request.dataset) or source, None
            batch_size = self.model.batch_size
            for rows in source.runs(batch_size, request.deterministic):
                yield from self._run(source, rows, batch_size)

    def settle(self) -> None:
        if self._step:
            self._step.settle()

    def refresh(self) -> None:
        self._binding = self.session.bind(self.model)
        if self._step and self._step_identity != self._identity(type(self._step)):
            self._step = None

    def _run(self, source: Source, rows: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        """A callback may change what packing depends on. The rest is then packed anew."""
        while len(rows):
            packed = self._take(source, rows)
            self._restore_once()
            if packed is None or self._binding is None:
                self.settle()
                for batch in host.stock_batches(self.model, source.read(rows)):
                    yield self._module_step(batch)
                return
            try:
                for loss in self._packed_losses(packed, batch_size):
                    rows = rows[batch_size:]
                    yield loss
            except BadRow:
                self._feed = None  # edited since it was vetted: vetting it again names the row

    def _take(self, source: Source, rows: np.ndarray) -> PackedRows | None:
        session, binding = self.session, self._binding
        if binding is None or self._unpackable:
            return None
        try:
            if self._feed is None or self._feed.packer != binding.packer:
                runner = self._runner_for(binding)
                self._feed = Feed(source, binding.packer, runner, partial(self._vet, binding))
                if self._feed.streams:
                    session.note("the packed data exceeds max_packed_bytes, so it is streamed")
            packed = self._feed.take(rows)
            loss = self.loss if self._fuses_loss(binding, packed.y, packed.w) else None
            if check.is_due(session, binding, loss, prepared=False):
                check.check_records(session, self.model, binding, loss, source.read(rows[:8]))
        except Unsupported as reason:
            session.use_stock(reason)
            self._unpackable = True
            return None
        return packed

    def _prepared_batch(self, batch: Any) -> Iterator[Tensor]:
        binding, (inputs, labels, weights) = self._binding, batch
        packed = None
        try:
            if binding is not None:
                if any(not isinstance(x, list | tuple) or len(x) != 1 for x in (labels, weights)):
                    raise Unsupported("a batch has not one array of labels and one of weights")
                pack = binding.packer.pack_prepared(inputs)
                if any(
                    part[0] is None or len(part[0]) != len(inputs) for part in (labels, weights)
                ):
                    raise Unsupported("a batch has not one row of labels and weights a molecule")
                self._vet(binding, labels[0], weights[0])
                loss = self.loss if self._fuses_loss(binding, labels[0], weights[0]) else None
                if check.is_due(self.session, binding, loss, prepared=True):
                    check.check_prepared(self.session, self.model, binding, loss, batch)
                packed = PackedRows(pack, np.arange(len(inputs)), labels[0], weights[0])
        except Unsupported as reason:
            self.session.use_stock(reason)
        if packed is None:
            yield self._module_step(batch)
            self._step = None
        else:
            yield from self._packed_losses(packed, len(inputs))

    def _runner_for(self, binding: Binding) -> Runner:
        if self._runner is None:
            compiles = self.session.compiles("fit", self._announced, self.model.batch_size)
            self._runner = Runner(self.session, binding, compiles)
        return self._runner

    def _fuses_loss(self, binding: Binding, y: Any, w: Any) -> bool:
        built_in = type(host.built_in_loss(self.loss)) is binding.loss_class
        return built_in and not self._ranks and binding.objective.understands(y, w)

    def _vet(self, binding: Binding, y: Any, w: Any) -> None:
        if self._fuses_loss(binding, y, w):
            binding.objective.clean(y, w)
        elif host.is_deepchems(self.loss):
            missing_labels(y, w)

    def _packed_losses(self, packed: PackedRows, batch_size: int) -> Iterator[Tensor]:
        """Stops early if a callback has made the batches stale."""
        binding, session = self._binding, self.session
        assert binding is not None
        runner = self._runner_for(binding)
        fused = self._fuses_loss(binding, packed.y, packed.w)
        block = min(max(1, _BLOCK_MOLECULES // batch_size), _BLOCK_BATCHES) * batch_size
        for start in range(0, len(packed.places), block):
            places = packed.places[start : start + block]
            bounds = np.append(np.arange(0, len(places), batch_size), len(places))
            y, w = (None if part is None else part[places] for part in (packed.y, packed.w))
            columns = binding.packer.training_batches(packed.pack, places, bounds)
            if fused:
                columns += binding.objective.columns(y, w, bounds)  # type: ignore[arg-type]
            for number, batch in enumerate(runner.batches(columns, self.model.batch_size)):
                step = self._step_for(fused)
                if fused:
                    loss = step(batch)
                else:
                    loss = step(batch, partial(self._loss_of, y, w, slice(*bounds[number:][:2])))
                session.ledger.count("fit", batch.molecules)
                yield loss
                now = self._binding
                if now is not binding and (now is None or now.packer != binding.packer):
                    return
                if self.watches_data and packed.labels_differ(places, y, w):
                    return

    def _loss_of(self, y: Any, w: Any, rows: slice, output: Tensor) -> Tensor:
        assert self._binding is not None
        labels, weights = ([None if part is None else part[rows]] for part in (y, w))
        outputs = host.loss_outputs(self.model, self._family.outputs(self._binding, output))
        if self._ranks:
            return self._loss_over_ranks(outputs, *host.label_tensors(self.model, labels, weights))
        loss, labels = without_missing_labels(self.loss, labels, weights)
        return loss(outputs, *host.label_tensors(self.model, labels, weights))

    def _obstacle(self, binding: Binding) -> str | None:
        if host.regularizer(self.loss):
            return "regularization_loss and the update run outside the compiled step"
        return optimizer.obstacle_to_fusing(self.optimizer, binding.parameters)

    def _identity(self, kind: type) -> object:
        """Changes when a step of this kind goes stale."""
        binding = self._binding
        if binding is None:
            return None
        parameters = binding.parameters
        addresses = tuple((id(parameter), parameter.data_ptr()) for parameter in parameters)
        if kind is not steps.FusedStep:
            return binding.network, addresses
        if self._obstacle(binding):
            return None
        return binding.network, addresses, optimizer.identity(self.optimizer, parameters)

    def _step_for(self, fused_loss: bool) -> Any:
        if self._step and isinstance(self._step, steps.AutogradStep) != fused_loss:
            return self._step
        self.settle()
        runner, binding = self._runner, self._binding
        assert runner is not None and binding is not None
        if not fused_loss:
            self.session.note("the loss and the update run outside the compiled code")
            self._step = steps.AutogradStep(runner, binding, self.optimizer, self._ranks)
        else:
            obstacle = self._obstacle(binding)
            if not obstacle and optimizer.steps_differ(self.optimizer, binding.parameters):
                obstacle = "parameters differ in their step counts, so the update runs on its own"
            if obstacle:
                self.session.note(obstacle)
                self._step = steps.GradientStep(runner, binding, self.optimizer, self.loss)
            else:
                self._step = steps.FusedStep(runner, binding, self.optimizer)
        self._step_identity = self._identity(type(self._step))
        return self._step
