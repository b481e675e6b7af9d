"""The training loop: stock's schedule of logging, checkpoints and callbacks, around our steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from dc_compile.host import torch_model as host
from dc_compile.runtime import interrupts, phases
from dc_compile.runtime.distributed import Ranks, is_first_rank
from dc_compile.runtime.module_trainer import ModuleTrainer
from dc_compile.runtime.packed_trainer import PackedTrainer
from dc_compile.runtime.session import Session


class Observer:
    """A callback that does not look at the model, so the loop need not check the model after it."""

    def __init__(self, tick: Callable[[], object]) -> None:
        self._tick = tick

    def __call__(self, model: Any, step: int, **_: Any) -> None:
        self._tick()


class _LossAverage:
    """Sums on the device, so that only a report makes the host wait."""

    def __init__(self, history: list[float] | None) -> None:
        self.latest = 0.0
        self._history = history
        self._total: Any = 0.0
        self._count = 0

    def add(self, loss: Any) -> None:
        self._total = loss + self._total
        self._count += 1

    def report(self, step: int) -> None:
        if not self._count:
            return
        self.latest = float(self._total) / self._count
        self._total, self._count = 0.0, 0
        host.logger.info("Ending global_step %d: Average loss %g", step, self.latest)
        if self._history is not None:
            self._history.append(self.latest)


def fit(
    session: Session,
    model: Any,
    generator: Iterable[Any],
    max_checkpoints_to_keep: int = 5,
    checkpoint_interval: int = 1000,
    restore: bool = False,
    variables: Any = None,
    loss: Any = None,
    callbacks: Any = (),
    all_losses: list[float] | None = None,
) -> float:
    """Takes the arguments of `TorchModel.fit_generator`."""
    started = time.perf_counter()
    callbacks = callbacks if isinstance(callbacks, Sequence) else [callbacks]
    meddles = not all(isinstance(callback, Observer) for callback in callbacks)
    optimizer, schedule = host.optimizer_for(model, variables)
    model.model.train()
    ranks = Ranks(model) if session.options.distributed else None
    if ranks:
        if restore and is_first_rank():
            model.restore()
        ranks.follow_first(optimizer, schedule)
    kind = PackedTrainer if session.family else ModuleTrainer
    loss = host.loss_function(model, loss)
    trainer = kind(session, model, optimizer, loss, restore and not ranks, ranks)
    trainer.watched = meddles
    trainer.watches_data = not all(
        isinstance(callback, Observer) or host.leaves_data_alone(callback) for callback in callbacks
    )
    logs = not ranks or is_first_rank()
    average, step = _LossAverage(all_losses), 0
    with interrupts.between_steps(), ExitStack() as afterwards:
        afterwards.callback(trainer.settle)
        losses = afterwards.enter_context(closing(trainer.losses(generator)))
        # The trainer names its other phases, and what is left of its time goes into batches.
        for batch_loss in phases.each_in(phases.PREPARATION, losses):
            if schedule is not None:
                schedule.step()
            step = host.count_step(model)
            average.add(batch_loss)
            reports = step % model.log_frequency == 0
            saves = checkpoint_interval > 0 and (step + 1) % checkpoint_interval == 0
            if reports:
                average.report(step)
            if saves or meddles:
                batch_loss = batch_loss.clone()  # a CUDA graph may run again before it is logged
                trainer.settle()
            if saves:
                with phases.phase(phases.CHECKPOINTS):
                    model.save_checkpoint(max_checkpoints_to_keep)
            interrupts.release()
            for callback in callbacks:
                host.call_back(callback, model, step, batch_loss)
            if saves or meddles:
                trainer.refresh()
            if reports and logs:
                host.log_loss(model, step, batch_loss)
    if ranks:
        ranks.agree_to(step=False)
    average.report(step)
    if checkpoint_interval > 0:
        with phases.phase(phases.CHECKPOINTS):
            model.save_checkpoint(max_checkpoints_to_keep)
    if ranks:
        ranks.wait()  # so that any rank may read the checkpoint next
    host.logger.info("TIMING: model fitting took %0.3f s", time.perf_counter() - started)
    return average.latest
