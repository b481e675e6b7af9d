"""One training step on a packed batch, in three degrees of fusion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dc_compile.families.base import Binding
from dc_compile.host import torch_model as host
from dc_compile.kernels import scaling
from dc_compile.kernels.tasks import Backward, Forward, Gradients, Step
from dc_compile.runtime import fused_update, interrupts, phases
from dc_compile.runtime.distributed import Ranks
from dc_compile.runtime.optimizer import AdamState
from dc_compile.runtime.runner import Batch, Runner
from dc_compile.runtime.transfer import upload


class _PackedStep:
    def __init__(self, runner: Runner, binding: Binding, optimizer: Any) -> None:
        self.runner, self.binding, self.optimizer = runner, binding, optimizer
        self.weights = runner.hold(binding.parameters)
        self.scaler: list[Tensor] = []
        self.shared: dict[str, Any] = {"network": binding.network, "kernels": runner.kernels}
        if runner.kernels.precision == "float16":
            session = runner.session
            if session.scaler is None:
                session.scaler = scaling.initial_state(runner.device)
            session.scaler = session.scaler.to(runner.device)
            session.scaler[scaling.SKIPPED].zero_()
            self.scaler = runner.hold([session.scaler])
        self.gradients = Gradients(**self.shared, classes=binding.objective.classes)

    def settle(self) -> None:
        """Leave the model as stock would have it, before anyone else looks."""


class FusedStep(_PackedStep):
    """A built-in loss with Adam or AdamW: one graph from the batch to the new weights."""

    def __init__(self, runner: Runner, binding: Binding, optimizer: Any) -> None:
        super().__init__(runner, binding, optimizer)
        self._state = AdamState(optimizer, binding.parameters)
        self._held = [*self.weights, *self.scaler, *runner.hold(self._state.moments)]
        self._task = Step(
            **self.shared,
            classes=binding.objective.classes,
            adam=self._state.kind,
            parameters=len(self.weights),
        )
        self._grads: list[Tensor] = []

    def __call__(self, batch: Batch) -> Tensor:
        runner = self.runner
        self._grads = []  # so that the new ones take their memory, which is still in the cache
        if runner.compiles or self.scaler:
            rates = upload(self._state.rates(), runner.device)
            loss, *self._grads = runner.run(self._task, [*self._held, rates], batch)
        else:
            loss, *self._grads = runner.run(self.gradients, self.weights, batch)
            interrupts.hold()
            with phases.phase(phases.OPTIMIZER):
                self._state.update(self.weights, self._grads)
        self._state.count(1)
        return loss

    def settle(self) -> None:
        grads, self._grads = self._grads, []
        if not grads:
            return
        for parameter, grad in zip(self.binding.parameters, grads, strict=True):
            parameter.grad = grad.clone() if self.runner.cuda_graphs else grad
        if self.scaler:
            skipped = self.scaler[0][scaling.SKIPPED]
            self._state.count(-int(skipped))
            skipped.zero_()


class GradientStep(_PackedStep):
    """A built-in loss, then the optimizer's own `step`."""

    def __init__(self, runner: Runner, binding: Binding, optimizer: Any, loss: Any) -> None:
        super().__init__(runner, binding, optimizer)
        self._loss = loss

    def __call__(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss, *grads = self.runner.run(self.gradients, [*self.weights, *self.scaler], batch)
        finite = grads.pop() if self.scaler else True
        pairs = zip(self.binding.parameters, grads, strict=True)
        roots: list[tuple[Tensor, Tensor]] = [pair for pair in pairs if pair[0].requires_grad]
        if regularizer := host.regularizer(self._loss):
            penalty = torch.as_tensor(regularizer())
            loss = loss + penalty.detach()
            roots += [(penalty, torch.ones_like(penalty))] * penalty.requires_grad
        if not roots:
            raise RuntimeError("All parameters are frozen. Set requires_grad on those to train.")
        # Through autograd, so that hooks run and gradients accumulate as in stock.
        torch.autograd.backward([root for root, _ in roots], [grad for _, grad in roots])
        if finite:
            fused_update.step(self.optimizer)
        return loss


class _PackedForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: AutogradStep, batch: Batch, *parameters: Tensor) -> Tensor:
        output, *saved = step.runner.run(step.forward, step.weights, batch)
        # Distinct objects, or Dynamo recompiles when one tensor is saved twice.
        ctx.work = step, batch, len(output), [tensor.detach() for tensor in saved]
        return output[: batch.molecules].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        step, batch, rows, saved = ctx.work
        whole = grad.new_zeros((rows, grad.shape[1]))
        whole[: len(grad)] = grad
        task = Backward(**step.shared, results=len(saved) + 1)
        grads = step.runner.run(task, [*step.weights, *step.scaler], batch, [whole, *saved])
        step.finite = grads.pop() if step.scaler else True
        return None, None, *grads


class AutogradStep(_PackedStep):
    """Any loss function, between the packed forward and backward."""

    def __init__(
        self, runner: Runner, binding: Binding, optimizer: Any, ranks: Ranks | None
    ) -> None:
        super().__init__(runner, binding, optimizer)
        self._ranks = ranks
        self.forward = Forward(**self.shared)
        self.finite: Tensor | bool = True

    def __call__(self, batch: Batch, loss_of: Callable[[Tensor], Tensor]) -> Tensor:
        if self._ranks:
            self._ranks.agree_to(step=True)
        self.optimizer.zero_grad()
        with phases.phase(phases.FORWARD):
            loss = loss_of(_PackedForward.apply(self, batch, *self.binding.parameters))
        loss.backward()
        if self._ranks:
            self._ranks.average_gradients(self.optimizer)
        if self.finite:
            fused_update.step(self.optimizer)
        return loss.detach()
