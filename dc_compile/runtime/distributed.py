"""Data-parallel training on `torch.distributed`, with the numbers of one process.

Each rank runs the module on its share of a batch. The outputs are then gathered, and every rank
takes the model's own loss of the whole batch, so no loss needs to be a mean over rows.
"""

from __future__ import annotations

import atexit
import copy
import hashlib
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dc_compile.errors import CompileError
from dc_compile.host import modules
from dc_compile.host import torch_model as host
from dc_compile.runtime.check import keeping_modes

_PATIENCE = timedelta(minutes=10)  # a rank may be compiling


def require_launcher(precision: str = "float32") -> None:
    if precision == "float16":
        raise CompileError('distributed=True does not scale losses. Use precision="bfloat16".')
    if not dist.is_available():
        raise CompileError("distributed=True needs a build of torch with torch.distributed.")
    if not dist.is_initialized() and not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        raise CompileError(
            "distributed=True found no other processes. Start the script with "
            "`torchrun --nproc-per-node N`, or leave out distributed."
        )


def is_first_rank() -> bool:
    return not (dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0)))


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class RankLost(ConnectionError):
    pass


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost(
            f"Rank {dist.get_rank()} lost another rank, which has died or stopped answering. "
            "Its own output says why. Start the job again, with restore=True to go on from the "
            f"last checkpoint. ({str(error).splitlines()[0][:200]})"
        ) from error


def _summed(tensor: Tensor) -> Tensor:
    total = tensor.clone()
    with _together():
        dist.all_reduce(total)
    return total


def _from_all(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    with _together():
        dist.all_gather_object(values, value)
    return values


def _from_first(value: Any) -> Any:
    values = [value]
    with _together():
        dist.broadcast_object_list(values, 0)
    return values[0]


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return _summed(tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _summed(grad.contiguous())


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Torch's SyncBatchNorm would replace the model's modules, and does not run on CPUs."""
    rows = x.movedim(1, -1).flatten(0, -2).float()
    totals = _SumOverRanks.apply(torch.cat([rows.sum(0), rows.new_tensor([len(rows)])]))
    count = totals[-1].detach()
    centred = rows - totals[:-1] / count
    variance = _SumOverRanks.apply(centred.square().sum(0)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(totals[:-1].detach() / count, momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    rows = centred * (variance + eps).rsqrt()
    rows = rows if weight is None else rows * weight
    rows = rows if bias is None else rows + bias
    return rows.view(x.movedim(1, -1).shape).movedim(-1, 1).contiguous().to(x.dtype)


class _SharedStatistics(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # `batch_norm` hands a mode its settings by name.
        shared = func is functional.batch_norm and kwargs["training"]
        return (_batch_norm if shared else func)(*args, **(kwargs or {}))


def _fingerprint(dataset: Any) -> str:
    digest = hashlib.sha256(str(len(dataset)).encode())
    for values in (dataset.ids, dataset.y):
        digest.update(
            repr(values.tolist()).encode() if values.dtype == object else values.tobytes()
        )
    return digest.hexdigest()


class Ranks:
    """Serves one call of `fit`."""

    def __init__(self, model: Any) -> None:
        self._model, self._device = model, torch.device(model.device)
        require_launcher()
        if not dist.is_initialized():
            if self._device.type == "cuda" and self._device.index is not None:
                torch.cuda.set_device(self._device)
            backend = "nccl" if self._device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(_leave)
        self._rank, self._size = dist.get_rank(), dist.get_world_size()
        self._lazy = any(_from_all(modules.is_lazy(model.model)))
        self._whole = False  # set for a batch with fewer rows than ranks, which each takes whole

    def follow_first(self, optimizer: Any, schedule: Any) -> None:
        """Take rank 0's weights, optimizer, step count and order of batches."""
        model, lazy = self._model, torch.nn.parameter.is_lazy
        state = None
        if not self._rank:
            weights = {k: v for k, v in model.model.state_dict().items() if not lazy(v)}
            progress = schedule.state_dict() if schedule else None
            state = weights, optimizer.state_dict(), progress, model.get_global_step()
        state, numpy_state, python_state = _from_first(
            (state, np.random.get_state(), random.getstate())
        )
        if self._rank:
            model.model.load_state_dict(state[0], strict=False)
            optimizer.load_state_dict(state[1])
            if schedule:
                schedule.load_state_dict(state[2])
            host.set_step(model, state[3])
            np.random.set_state(numpy_state)
            random.setstate(python_state)

    def share(self, generator: Iterable[Any]) -> Iterable[Any]:
        """This rank's rows of a dataset's batches. A user's generator is its share already."""
        dataset = host.dataset_given(self._model, generator)
        if len(set(_from_all(dataset is not None and _fingerprint(dataset)))) > 1:
            raise ValueError(
                "The ranks were given different datasets. Give each the whole training set, in the "
                "same order, and seed any random split."
            )
        if dataset is None:
            return generator

        def iterbatches(*args: Any, **kwargs: Any) -> Iterator[Any]:
            batches = iter(dataset.iterbatches(*args, **kwargs))
            while True:
                # Any batch may shuffle, and the ranks may have drawn unequally since the last.
                np.random.set_state(_from_first(np.random.get_state()))
                if (batch := next(batches, None)) is None:
                    return
                count = len(batch[0])
                self._whole = count < self._size
                bounds = (count * rank // self._size for rank in (self._rank, self._rank + 1))
                rows = slice(None) if self._whole else slice(*bounds)
                yield tuple(None if part is None else part[rows] for part in batch)

        view = copy.copy(dataset)
        view.iterbatches = iterbatches
        return host.generator_over(self._model, generator, view)

    def agree_to(self, step: bool) -> None:
        """Called before each step and after the last, so that no rank waits in vain."""
        if 0 < _summed(torch.tensor([int(step)], device=self._device)) < self._size:
            raise ValueError(
                "The ranks' generators gave different numbers of batches. Give each rank as many."
            )

    def make_lazy_parameters(self, forward: Callable[[], object]) -> None:
        """Each rank would start a lazy layer from random numbers of its own."""
        module = self._model.model
        if self._lazy:
            self._lazy = False
            with torch.no_grad(), keeping_modes(module):
                module.eval()
                forward()
                for tensor in module.parameters():
                    if not torch.nn.parameter.is_lazy(tensor):
                        tensor.copy_(_from_first(tensor.detach().cpu()))

    def statistics(self) -> AbstractContextManager[Any]:
        """Under this, a batch norm sees the rows of all ranks."""
        shares = not self._whole and modules.uses_batch_statistics(self._model.model)
        return _SharedStatistics() if shares else nullcontext()

    def whole_batch(self, *groups: Sequence[Tensor]) -> list[list[Tensor]]:
        """Each tensor with the rows of all ranks. Gradients flow into this rank's own."""
        if self._whole:
            return [list(group) for group in groups]
        if not all(isinstance(t, Tensor) and t.ndim for group in groups for t in group):
            raise CompileError(
                "distributed=True needs outputs, labels and weights that are tensors of rows. "
                "Compute the rest in the loss function, or train in one process."
            )
        found = _from_all([[tensor.detach().cpu().numpy() for tensor in g] for g in groups])

        def joined(own: Tensor, parts: Sequence[np.ndarray]) -> Tensor:
            if own.requires_grad:  # gradients are averaged over the ranks, and these must add up
                own = own.clone()
                own.register_hook(lambda grad: grad * self._size)
            others = [torch.as_tensor(part, device=own.device) for part in parts]
            return torch.cat([*others[: self._rank], own, *others[self._rank + 1 :]])

        return [
            [joined(own, [rank[i][j] for rank in found]) for j, own in enumerate(group)]
            for i, group in enumerate(groups)
        ]

    @torch.no_grad()
    def average_gradients(self, optimizer: Any) -> None:
        """A parameter that no rank has used keeps None."""
        everything = [p for group in optimizer.param_groups for p in group["params"]]
        used = torch.tensor([p.grad is not None for p in everything], device=self._device)
        counts, dense = _summed(used.int()).tolist(), []
        for parameter in (p for p, count in zip(everything, counts, strict=True) if count):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            if parameter.grad.is_sparse:
                parameter.grad = _summed(parameter.grad) / self._size
            else:
                dense.append(parameter.grad)
        if dense:
            means = _summed(torch.cat([grad.flatten() for grad in dense])).div_(self._size)
            for grad, mean in zip(dense, means.split([g.numel() for g in dense]), strict=True):
                grad.copy_(mean.view(grad.shape))

    def wait(self) -> None:
        _summed(torch.zeros(1, device=self._device)).cpu()
