"""Shape batches for the code that will run them, and run tasks, compiled or not."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dc_compile.compiler import backends, just_in_time, native, programs, variants
from dc_compile.data import buckets
from dc_compile.data.columns import Column
from dc_compile.errors import CompileError
from dc_compile.families.base import Binding, Packer
from dc_compile.kernels.tasks import Backward, Forward, Predict, Step, Task, Tensors
from dc_compile.runtime import interrupts, phases, transfer
from dc_compile.runtime.agreement import agree
from dc_compile.runtime.randomness import keeping_random_state
from dc_compile.runtime.session import Session

_EXAMPLE = (1000, 50)  # the capacity and the molecules of the batch that compilers are shown
_PHASES = {Predict: phases.FORWARD, Forward: phases.FORWARD, Backward: phases.BACKWARD}


class Batch(NamedTuple):
    tensors: Sequence[Tensor]
    molecules: int  # less the padding
    layout: buckets.Layout
    columns: Sequence[Column]  # of the block that it was cut from


class Runner:
    """Serves one call of `fit` or `predict`."""

    def __init__(self, session: Session, binding: Binding, compiles: bool) -> None:
        self.session = session
        self.device = binding.parameters[0].device
        options = self._options = backends.for_packed_tasks(session.options, self.device)
        self.kernels = variants.uncompiled(self.device, options.precision)
        self.compiles = compiles
        self.cuda_graphs = compiles and backends.uses_cuda_graphs(options, self.device)
        self._packer: Packer = binding.packer
        self._bucketed = compiles and backends.needs_buckets(options, self.device)
        self._ahead_of_time = programs.builds_ahead(options, self.device)
        self.native_packing = None
        if compiles and options.uses_inductor:
            start = time.perf_counter()
            self.native_packing = native.native_packing()
            session.compile_seconds += time.perf_counter() - start
        self._latest: tuple[Task, buckets.Layout, programs.Program] | None = None

    def hold(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Aliases that autograd does not watch, and whose marks stay out of checkpoints."""
        aliases = [tensor.detach() for tensor in tensors]
        for alias in aliases if self.cuda_graphs else ():
            torch._dynamo.mark_static_address(alias, guard=False)
        return aliases

    def batches(self, columns: Sequence[Column], batch_size: int | None) -> Iterable[Batch]:
        """`batch_size` is None in prediction, where it varies freely."""
        sizes = next(column.lengths for column in columns if column.axis == "molecules").tolist()
        if self._bucketed:
            return self._in_buckets(columns, sizes, batch_size)
        if self.compiles and not self._ahead_of_time:
            # Dynamo would compile anew for each axis of length 0 or 1.
            least = self._packer.room(2, 2)
            columns = [buckets.padded(c, np.maximum(c.lengths, least[c.axis])) for c in columns]
        pieces = [transfer.cut(column, self.device, self.compiles) for column in columns]
        rows = zip(zip(*pieces, strict=True), sizes, strict=True)
        return (Batch(tensors, size, (), columns) for tensors, size in rows)

    def _in_buckets(
        self, columns: Sequence[Column], sizes: list[int], batch_size: int | None
    ) -> list[Batch]:
        def room(capacity: int) -> buckets.Room:
            if batch_size is None or max(sizes) > batch_size:
                return self._packer.room(capacity, capacity // 4)
            return self._packer.room(capacity, batch_size)

        # Padding is nearly free on a GPU, and each bucket costs a compilation.
        smallest, growth = (512, 4) if self.device.type == "cuda" else (32, 2)
        chosen = buckets.capacities(columns, room, smallest, growth)
        found: dict[int, Batch] = {}
        for capacity in np.unique(chosen).tolist():
            numbers = (chosen == capacity).nonzero()[0]
            layout, buffers = transfer.in_bucket(columns, numbers, room(capacity), self.device)
            rows = zip(*buffers, strict=True)
            for number, tensors in zip(numbers.tolist(), rows, strict=True):
                found[number] = Batch(tensors, sizes[number], layout, columns)
        return [found[number] for number in range(len(sizes))]

    def run(self, task: Task, held: Tensors, batch: Batch, extra: Tensors = ()) -> list[Tensor]:
        with phases.phase(_PHASES.get(type(task), phases.FUSED)):
            return self._run(task, held, batch, [*batch.tensors, *extra])

    def _run(self, task: Task, held: Tensors, batch: Batch, inputs: list[Tensor]) -> list[Tensor]:
        if self.compiles:
            try:
                return self._run_compiled(task, held, batch, inputs)
            except _CompilerFailed as failure:
                self.session.compiler_failed(failure.error)
                self.compiles = False
        if isinstance(task, Step):
            interrupts.hold()
        return (replace(task, layout=batch.layout) if batch.layout else task)(held, inputs)

    def _run_compiled(
        self, task: Task, held: Tensors, batch: Batch, inputs: list[Tensor]
    ) -> list[Tensor]:
        latest = self._latest
        if latest is None or latest[0] is not task or latest[1] is not batch.layout:
            latest = self._latest = task, batch.layout, self._program(task, held, batch, inputs)
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        updates, writes = isinstance(task, Step), None
        if updates:
            interrupts.hold()
            writes = None if self._ahead_of_time else _writes(held)
        try:
            results = latest[2](held, inputs)
        except Exception as error:
            # An update that has begun cannot be made again. A recompilation fails before that.
            if not updates or writes == _writes(held) or just_in_time.is_compiler_error(error):
                raise _CompilerFailed(error) from error
            raise
        self.session.compiled = True
        if self.cuda_graphs and not isinstance(task, Step):
            return [result.clone() for result in results]  # the next replay overwrites them
        return results

    def _program(
        self, task: Task, held: Tensors, batch: Batch, inputs: list[Tensor]
    ) -> programs.Program:
        session, task = self.session, replace(task, layout=batch.layout)
        key = (task, tuple(tensor.shape for tensor in held), self.device, torch.get_num_threads())
        if key in session.programs:
            return session.programs[key]
        start = time.perf_counter()
        try:
            with keeping_random_state(self.device):
                example = inputs if batch.layout else self._example(task, held, batch)
                program = programs.program_for(task, self._options, held, inputs, example)
                _try_out(program, task, held, inputs)
        except Exception as error:
            raise _CompilerFailed(error) from error
        finally:
            session.compile_seconds += time.perf_counter() - start
        session.programs[key] = program
        return program

    def _example(self, task: Task, held: Tensors, batch: Batch) -> list[Tensor]:
        blank = buckets.blank(batch.columns, self._packer.room(*_EXAMPLE))
        example = [transfer.upload(array, self.device) for array in blank]
        if isinstance(task, Backward):
            parameters = held[:-1] if task.kernels.precision == "float16" else held
            example += Forward(network=task.network, kernels=task.kernels)(parameters, example)
        return example


def _writes(tensors: Tensors) -> int:
    return sum(tensor._version for tensor in tensors)


class _CompilerFailed(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


def _try_out(program: programs.Program, task: Task, held: Tensors, inputs: Tensors) -> None:
    """Run the compiled and the uncompiled code on copies, and compare."""
    ours, theirs = programs.copies(held), programs.copies(held)
    got = program(ours, inputs)
    if task.network.random and not isinstance(task, Backward):
        return
    wanted = task(theirs, inputs)
    tolerance = 0.02 if task.kernels.precision == "float32" else 0.3
    matrices = [[tensor for tensor in side if tensor.ndim == 2] for side in (ours, theirs)]
    pairs = [(got[:1], wanted[:1]), (got[1:], wanted[1:]), matrices]
    if not all(agree(left, right, tolerance) for left, right in pairs):
        raise CompileError("its results differ from those of the uncompiled code")
