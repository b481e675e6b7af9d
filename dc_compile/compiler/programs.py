"""Compiled tasks, shared by all the models of a process."""

from __future__ import annotations

import atexit
import sys
import threading
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from dc_compile.compiler import recording, variants
from dc_compile.compiler.ahead_of_time import AheadOfTime
from dc_compile.compiler.just_in_time import JustInTime
from dc_compile.kernels.ops import Kernels
from dc_compile.kernels.tasks import Task, Tensors
from dc_compile.options import CompileOptions

# Inductor's settings and its folder are global, so one build at a time.
_building = threading.RLock()
_programs: dict[Hashable, tuple[Any, CompileOptions]] = {}
atexit.register(_programs.clear)  # a loaded package removes its unpacked files when it is freed


class Program(Protocol):
    @property
    def graphs(self) -> int: ...

    def __call__(self, held: Tensors, batch: Tensors) -> list[Tensor]: ...


def builds_ahead(options: CompileOptions, device: torch.device) -> bool:
    """Settings and the "lite" mode are meant for `torch.compile`, so they take that route."""
    plain = options.uses_inductor and not options.options and options.mode != "lite"
    plain = plain and recording.current.get() is None  # that route shows no graph
    return plain and device.type == "cpu" and sys.platform == "linux"


class _Traced:
    """Any backend, through Dynamo."""

    def __init__(self, task: Task, options: CompileOptions, held: Tensors, batch: Tensors) -> None:
        # Not False for marked axes: if a backend guards on a size, its next graph must vary too.
        dynamic = False if task.layout else None
        self._function = JustInTime(task, options, fullgraph=True, dynamic=dynamic)
        for tensor in () if task.layout else batch:
            torch._dynamo.mark_dynamic(tensor, 0)
        with warnings.catch_warnings():
            # Advice to Inductor's own developers, or to give up float32.
            warnings.filterwarnings("ignore", r"\s*(Online softmax|TensorFloat32|TypedStorage)")
            self(held, batch)

    @property
    def graphs(self) -> int:
        return self._function.graphs

    def __call__(self, held: Tensors, batch: Tensors) -> list[Tensor]:
        with torch.no_grad():  # Dynamo guards on the mode
            return self._function(list(held), list(batch))


def _copy(tensor: Tensor) -> Tensor:
    copy = tensor.clone()
    copy.__dict__.update(tensor.__dict__)  # Dynamo's mark of a static address
    return copy


def copies(tensors: Tensors) -> list[Tensor]:
    """For a trial run that must leave the model's own tensors alone."""
    return [_copy(tensor) for tensor in tensors]


def _built() -> dict[Hashable, tuple[Any, CompileOptions]]:
    watching = recording.current.get()
    return watching.programs if watching else _programs


def _route(options: CompileOptions) -> Hashable:
    # A callable is known by its id, and the stored options keep that id from being reused.
    backend = id(options.backend) if callable(options.backend) else options.backend
    return backend or "inductor", options.mode or "default", repr(options.options)


def forward_for(
    forward: Callable[..., Any], kind: Hashable, options: CompileOptions, dynamic: bool | None
) -> JustInTime:
    """A family's forward under `torch.compile`, shared by the models of one `kind`."""
    key = (forward, kind, _route(options), options.precision, dynamic)
    with _building:
        if key not in _built():
            _built()[key] = JustInTime(forward, options, fullgraph=True, dynamic=dynamic), options
        return _built()[key][0]


def program_for(
    task: Task, options: CompileOptions, held: Tensors, batch: Tensors, example: Tensors
) -> Program:
    """Build the task, or find it built.

    The compiler sees `example`, whose sizes are the same in every run: its choices, and so the
    bits of the results, then do not depend on which data happened to fill the cache.
    """
    device, precision = held[0].device, task.kernels.precision
    with _building:
        kernels = Kernels(precision=precision)
        if options.uses_inductor:
            kernels = variants.for_inductor(device, precision)
            if options.autotunes and device.type == "cpu":
                kernels = variants.tuned(task, held, batch, kernels)
        task = replace(task, kernels=kernels)
        ahead = builds_ahead(options, device)
        route = ahead or _route(options)
        shapes = tuple(tensor.shape for tensor in (*held, *example))
        key = (task, route, shapes, device, torch.get_num_threads())
        if key not in _built():
            program = (
                AheadOfTime(task, copies(held), copies(example))
                if ahead
                else _Traced(task, options, copies(held), copies(example))
            )
            _built()[key] = program, options
        return _built()[key][0]
