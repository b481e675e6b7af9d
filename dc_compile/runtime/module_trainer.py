"""Train with autograd and the model's own loss, on batches as the generator gives them."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dc_compile.data.labels import missing_labels
from dc_compile.errors import BadRow, CompileError, CompileWarning
from dc_compile.host import datasets, modules
from dc_compile.host import torch_model as host
from dc_compile.runtime import ahead, fused_update, interrupts, phases, quick_dropout
from dc_compile.runtime.checked_code import leaving_no_trace
from dc_compile.runtime.distributed import Ranks
from dc_compile.runtime.optimizer import obstacle_in
from dc_compile.runtime.routes import route_for
from dc_compile.runtime.session import Session
from dc_compile.runtime.turned import Turned

_STEPS_THAT_REPAY_TURNING = 6


def without_missing_labels(loss: Any, labels: Any, weights: Any) -> tuple[Any, Any]:
    """A loss function and labels in which a NaN with weight 0 counts for nothing."""
    single = all(isinstance(part, list | tuple) and len(part) == 1 for part in (labels, weights))
    if not single or not host.is_deepchems(loss):
        return loss, labels
    missing = missing_labels(labels[0], weights[0])
    if missing is None:
        return loss, labels
    if not host.reads_weights(loss):
        raise BadRow(
            int(missing.reshape(len(missing), -1).any(axis=1).argmax()),
            "has a NaN or infinite label, and this model's loss ignores weights. Remove the row.",
        )
    masked = host.ignoring(loss, missing) if host.built_in_loss(loss) else loss
    return masked, [np.where(missing, 0, labels[0])]


class _Work(NamedTuple):
    loss: Any
    inputs: Any
    labels: Any
    weights: Any


class ModuleTrainer:
    def __init__(
        self,
        session: Session,
        model: Any,
        optimizer: Any,
        loss: Any,
        restore: bool,
        ranks: Ranks | None,
    ) -> None:
        self.session, self.model, self.optimizer, self.loss = session, model, optimizer, loss
        self._restore, self._ranks = restore, ranks
        self._route = route_for(session, model)
        self.watches_data = False  # set if a callback might edit the dataset
        self.watched = False  # set if anything looks at the model between steps
        self._turned: Turned | None = None
        self._dropouts: list[Any] | None = None

    def losses(self, generator: Iterable[Any]) -> Generator[Tensor, None, None]:
        """Take one step for each item asked for."""
        dataset, steps_left = host.dataset_behind(self.model, generator), 0
        if dataset is not None:
            self._route.vet(dataset)
        unwatched = dataset is not None and not self.watched and not self._ranks
        if unwatched and self.session.forward_family:
            epochs = host.arguments_given(self.model, generator)["epochs"]
            rows = datasets.count_rows(dataset)
            steps_left = epochs * rows // (self.model.batch_size or rows or 1)
        if self._vet_labels(generator):
            generator = host.tolerating_missing_classes(self.model, generator)
        if self._ranks:
            generator = self._ranks.share(generator)

        def prepare(numbered: tuple[int, Any]) -> _Work:
            if dataset is None and numbered[0]:
                self.refresh()  # a generator is the user's code, as a callback is
            self._restore_once()
            with datasets.naming_batch(numbered[0]):
                return self._prepared(numbered[1])

        work = (prepare(each) for each in enumerate(generator))
        if unwatched and self._may_look_ahead(dataset):
            work = ahead.prepared_ahead(enumerate(generator), prepare, self._route.device)
        with self._route.naming(dataset), closing(work):
            for each in work:
                yield self._learn(each)
                steps_left -= 1
                if unwatched and steps_left >= _STEPS_THAT_REPAY_TURNING and not self._turned:
                    self._turn(each)

    def settle(self) -> None:
        """Called before a checkpoint, a callback or the user sees the model."""
        if self._turned:
            self._turned.turn_back()
            self._turned = None

    def refresh(self) -> None:
        """Called after anything may have changed the model."""
        self._route.refresh()
        self._dropouts = None

    def _turn(self, work: _Work) -> None:
        weight = self._route.weight_to_turn(work.inputs)
        # Compiled code is guarded on strides, and other optimizers keep other state.
        plain = self.session.options.deferred and not obstacle_in(self.optimizer)
        if weight is None or not plain or not weight.is_contiguous():
            return
        # The user's code might flatten the weights with `view`.
        hooked = weight._backward_hooks or weight._post_accumulate_grad_hooks
        if not hooked and host.runs_only_deepchems_loss(self.model, self.loss):
            self._turned = Turned(weight, self.optimizer)
            self._turned.turn()

    def _quick_dropout(self) -> AbstractContextManager[None]:
        if self._dropouts is None:
            session = self.session
            plain = session.options.deferred and not session.has_family
            on_cpu = plain and self._route.device.type == "cpu"
            self._dropouts = quick_dropout.layers_in(self.model.model) if on_cpu else []
        return quick_dropout.on(self._dropouts) if self._dropouts else nullcontext()

    def _may_look_ahead(self, dataset: Any) -> bool:
        """Only where all that runs between steps is DeepChem's, and looks at no weight."""
        return (
            not self.session.has_family
            and ahead.has_spare_core(self._route.device)
            and host.prepares_from_data_alone(self.model)
            and datasets.batches_as_stock(dataset)
        )

    def _restore_once(self) -> None:
        if self._restore:
            self._restore = False
            self.model.restore()
            self.refresh()

    def _vet_labels(self, generator: Iterable[Any]) -> bool:
        """Whether the generator's dataset has labels to ignore. Raises for a NaN that counts."""
        dataset = host.dataset_behind(self.model, generator)
        if dataset is None or not host.is_deepchems(self.loss):
            return False
        return datasets.has_missing_labels(dataset) and host.reads_weights(self.loss)

    def _prepared(self, batch: Any) -> _Work:
        inputs, labels, weights = batch
        loss = self.loss
        if not self._ranks:
            loss, labels = without_missing_labels(loss, labels, weights)
        inputs, labels, weights = self._route.prepare((inputs, labels, weights))
        return _Work(loss, host.as_argument(inputs), labels, weights)

    def _module_step(self, batch: Any) -> Tensor:
        return self._learn(self._prepared(batch))

    def _loss_over_ranks(self, outputs: Any, labels: Any, weights: Any) -> Tensor:
        assert self._ranks is not None
        outputs, labels, weights = self._ranks.whole_batch(outputs, labels, weights)
        arrays = [[tensor.cpu().numpy() for tensor in part] for part in (labels, weights)]
        loss, mended = without_missing_labels(self.loss, *arrays)
        return loss(outputs, host.label_tensors(self.model, mended, None)[0], weights)

    def _backward(self, work: _Work, scaler: Any) -> Tensor:
        session, ranks = self.session, self._ranks
        if (
            ranks
            and not session.options.deferred
            and modules.uses_batch_statistics(self.model.model)
        ):
            session.turn_compiler_off("batch norms exchange their statistics between the ranks")
        with phases.phase(phases.OPTIMIZER):
            self.optimizer.zero_grad()
        loss_function = self._loss_over_ranks if ranks else work.loss
        with self._quick_dropout():  # a checkpointed block draws its masks again in the backward
            with phases.phase(phases.FORWARD):
                with ranks.statistics() if ranks else nullcontext():
                    outputs = host.loss_outputs(self.model, self._route(work.inputs))
                loss = loss_function(outputs, work.labels, work.weights)
            (scaler.scale(loss) if scaler else loss).backward()
        return loss.detach()

    def _learn(self, work: _Work) -> Tensor:
        scaler, ranks = self._scaler(), self._ranks
        if ranks:
            ranks.agree_to(step=True)
            ranks.make_lazy_parameters(lambda: self._route(work.inputs))
        loss = self._surviving_the_compiler(work, scaler)
        if ranks:
            ranks.average_gradients(self.optimizer)
        if scaler:
            interrupts.hold()
            with phases.phase(phases.OPTIMIZER):
                scaler.step(self.optimizer)
                scaler.update()
        else:
            # A family that has declined promises stock's own work, to the bit.
            fused_update.step(self.optimizer, fuse=not self._route.fell_back(work.inputs))
        return loss

    def _surviving_the_compiler(self, work: _Work, scaler: Any) -> Tensor:
        """A compiled backward is built late, and cannot be differentiated again."""
        session = self.session
        try:
            return self._backward(work, scaler)
        except Exception as error:
            in_use = session.compiled and not session.compiler_off and not session.family
            # The other ranks would not repeat their half of the exchange.
            if not in_use or self._ranks or isinstance(error, CompileError | CompileWarning):
                raise
            session.compiler_off = True
            try:
                with leaving_no_trace(self.model.model, self._route.device):
                    loss = self._backward(work, scaler)
            finally:
                session.compiler_off = False
            session.compiler_failed(error)
            return loss

    def _scaler(self) -> Any:
        session = self.session
        if session.family or session.options.precision != "float16":
            return None
        if session.scaler is None:
            session.scaler = torch.amp.GradScaler(self._route.device.type)
        return session.scaler
