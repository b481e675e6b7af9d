"""Train through the model's own module, on batches as stock prepares them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dc_compile.data.labels import missing_labels
from dc_compile.errors import CompileError
from dc_compile.host import datasets
from dc_compile.host import torch_model as host
from dc_compile.runtime.module_path import leaving_no_trace
from dc_compile.runtime.session import Session


def without_missing_labels(loss: Any, labels: Any, weights: Any) -> tuple[Any, Any]:
    """A loss function and labels in which a NaN with weight 0 counts for nothing."""
    single = all(isinstance(part, list | tuple) and len(part) == 1 for part in (labels, weights))
    if not single or not host.is_deepchems(loss):
        return loss, labels
    missing = missing_labels(labels[0], weights[0])
    if missing is None:
        return loss, labels
    masked = host.ignoring(loss, missing) if host.built_in_loss(loss) else loss
    return masked, [np.where(missing, 0, labels[0])]


class ModuleTrainer:
    def __init__(
        self, session: Session, model: Any, optimizer: Any, loss: Any, restore: bool
    ) -> None:
        self.session, self.model, self.optimizer, self.loss = session, model, optimizer, loss
        self._restore = restore
        self.watches_data = False  # set if a callback might edit the dataset

    def losses(self, generator: Iterable[Any]) -> Iterator[Tensor]:
        """Take one step for each item asked for."""
        if self._vet_labels(generator):
            generator = host.tolerating_missing_classes(self.model, generator)
        for number, batch in enumerate(generator):
            self._restore_once()
            with datasets.naming_batch(number):
                loss = self._module_step(batch)
            yield loss

    def settle(self) -> None:
        """Called before a checkpoint, a callback or the user sees the model."""

    def refresh(self) -> None:
        """Called after anything may have changed the model."""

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
        return datasets.has_missing_labels(dataset)

    def _module_step(self, batch: Any) -> Tensor:
        inputs, labels, weights = batch
        loss_function, labels = without_missing_labels(self.loss, labels, weights)
        inputs, labels, weights = host.prepare(self.model, (inputs, labels, weights))
        scaler = self._scaler()

        def backward() -> Tensor:
            self.optimizer.zero_grad()
            outputs = host.loss_outputs(self.model, self.model.model(inputs))
            loss = loss_function(outputs, labels, weights)
            (scaler.scale(loss) if scaler else loss).backward()
            return loss.detach()

        loss = self._surviving_the_compiler(backward)
        if scaler:
            scaler.step(self.optimizer)
            scaler.update()
        else:
            self.optimizer.step()
        return loss

    def _surviving_the_compiler(self, backward: Callable[[], Tensor]) -> Tensor:
        """A compiled backward is built late, and cannot be differentiated again."""
        session = self.session
        try:
            return backward()
        except RuntimeError as error:
            in_use = session.compiled and not session.compiler_off and not session.family
            if not in_use or isinstance(error, CompileError):
                raise
            session.compiler_off = True
            try:
                with leaving_no_trace(self.model.model, torch.device(self.model.device)):
                    loss = backward()
            finally:
                session.compiler_off = False
            session.compiler_failed(error)
            return loss

    def _scaler(self) -> Any:
        session = self.session
        if session.family or session.options.precision != "float16":
            return None
        if session.scaler is None:
            session.scaler = torch.amp.GradScaler(torch.device(self.model.device).type)
        return session.scaler
