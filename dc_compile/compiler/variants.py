"""Choose the kernels for a task: by the hardware, or, in the autotuning modes, by the clock."""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from dc_compile.compiler import cache, hardware, native
from dc_compile.kernels.native import SOURCE
from dc_compile.kernels.ops import Kernels
from dc_compile.kernels.tasks import Task, Tensors

_ROUNDS = 15
# A challenger must take less than this share of the default's time. The race is run on the first
# batch, and the native product gains about a fifth as training leaves more units dead.
_CLEAR_WIN = 0.75

Calls = list[tuple[Any, Tensor]]


def uncompiled(device: torch.device, precision: str) -> Kernels:
    """The best that needs no compiler."""
    onednn = device.type == "cpu" and hardware.onednn_is_faster()
    return Kernels("onednn" if onednn else "torch", "torch", precision)


def for_inductor(device: torch.device, precision: str) -> Kernels:
    if device.type == "cuda":
        return Kernels("torch", "triton", precision)
    if native.is_available():
        return Kernels("native", "native", precision)
    return uncompiled(device, precision)


@dataclass(frozen=True)
class _Recorder(Kernels):
    calls: dict[str, Calls] = field(default_factory=lambda: {"products": [], "sums": []})

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        self.calls["products"].append((left, right))
        return super().matmul(left, right)

    def segment_sum(self, matrix: Tensors, table: Tensor, long_rows: bool = False) -> Tensor:
        self.calls["sums"].append((matrix, table))
        return super().segment_sum(matrix, table)


def _seconds(operation: Callable[[Any, Tensor], Tensor], calls: Calls) -> float:
    start = time.perf_counter()
    for call in calls:
        operation(*call)
    return time.perf_counter() - start


def _fastest(kind: str, names: Sequence[str], calls: Calls) -> str:
    """The first name is the default."""
    one, index = torch.ones(1, 1), torch.tensor([0, 1], dtype=torch.int32)
    trivial: Calls = [(one if kind == "products" else (index, index[:1], one[0]), one)] * len(calls)
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(_ROUNDS):
        for name in names:
            kernels = Kernels(**{kind: name})
            operation = kernels.matmul if kind == "products" else kernels.segment_sum
            # Compiled code reaches the native kernels without this Python.
            overhead = _seconds(operation, trivial) if name == "native" else 0
            times[name].append(_seconds(operation, calls) - overhead)
    medians = {name: statistics.median(values) for name, values in times.items()}
    best = min(names, key=medians.__getitem__)
    return best if medians[best] < _CLEAR_WIN * medians[names[0]] else names[0]


def tuned(task: Task, held: Tensors, batch: Tensors, default: Kernels) -> Kernels:
    """Time each CPU variant on the task's own operands. The winners are cached by their size."""
    recorder = _Recorder()
    replace(task, kernels=replace(recorder, precision=default.precision))(
        [tensor.clone() for tensor in held], batch
    )
    offered = {"products": ["torch", *["onednn"] * hardware.has_onednn()], "sums": ["torch"]}
    if default.precision != "float32":
        del offered["products"]  # narrow products have one implementation

    def race() -> bytes:
        winners = {
            kind: _fastest(
                kind, list(dict.fromkeys([getattr(default, kind), *names])), recorder.calls[kind]
            )
            for kind, names in offered.items()
        }
        return json.dumps(winners).encode()

    work = sum(left.numel() * right.shape[1] for left, right in recorder.calls["products"])
    shapes = [tuple(tensor.shape) for tensor in held]
    size_class = round(math.log(work + 1, 8))
    key = [type(task).__name__, shapes, size_class, default, torch.get_num_threads()]
    key += [SOURCE.read_bytes(), hardware.fingerprint()]
    return replace(default, **json.loads(cache.fetch("tuning", key, ".json", race).read_text()))
