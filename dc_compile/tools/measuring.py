"""Measure one arm: by the clock, under `torch.profiler`, and under cProfile, a run for each."""

from __future__ import annotations

import cProfile
import marshal
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity

from dc_compile.runtime import phases
from dc_compile.tools.memory import native_stderr_dropped, peak_among

_WAITS = ("cudaStreamSynchronize", "cudaEventSynchronize", "cudaDeviceSynchronize")
_VIEWS_AND_BOOKKEEPING = frozenset([
    "alias", "as_strided", "chunk", "contiguous", "detach", "detach_", "empty", "empty_like",
    "empty_strided", "expand", "expand_as", "flatten", "is_nonzero", "item", "lift_fresh",
    "movedim", "narrow", "new_empty", "permute", "reshape", "resolve_conj", "resolve_neg",
    "result_type", "select", "slice", "split", "split_with_sizes", "squeeze", "t", "to",
    "transpose", "unbind", "unflatten", "unsqueeze", "view", "view_as", "_local_scalar_dense",
    "_reshape_alias", "_unsafe_view",
])  # fmt: skip


class Operator(NamedTuple):
    name: str
    calls: int
    seconds: float  # on the host, less the operators that it calls
    device_seconds: float
    allocated_bytes: int


@dataclass(frozen=True)
class ArmProfile:
    """Of one run of the work, after a first that warms up."""

    seconds: float
    phases: dict[str, float]  # seconds; "compilation" came before, and is no part of the total
    operators: tuple[Operator, ...] = field(repr=False)  # the slowest first
    regions: dict[str, float]  # seconds under the user's `record_function` labels
    operator_calls: int  # made from Python or by autograd, and not by other operators
    kernel_calls: int
    peak_bytes: int  # of tensors
    synchronisations: int | None  # None without CUDA
    compiled: bool
    trace: bytes = field(repr=False)  # for chrome://tracing or Perfetto
    python_profile: bytes = field(repr=False)  # for SnakeViz or pstats


def by_phase(work: Callable[[], object], device: torch.device) -> dict[str, float]:
    on_gpu = device.type == "cuda"
    clock = phases.Clock(lambda: torch.cuda.synchronize(device) if on_gpu else None)
    with clock.running():
        work()
    return dict(clock.seconds)


def _is_generated(name: str) -> bool:
    return "cpp_fused" in name or name.startswith("triton_")


def _is_operator(event: Any) -> bool:
    named = "::" in event.name and not event.name.startswith(("autograd::", "torch::"))
    return event.device_type == DeviceType.CPU and (named or _is_generated(event.name))


def _is_outermost(event: Any) -> bool:
    while event := event.cpu_parent:
        if _is_operator(event):
            return False
    return True


def _computes(event: Any) -> bool:
    if event.name.removeprefix("aten::") not in _VIEWS_AND_BOOKKEEPING:
        return True
    return any(map(_computes, event.cpu_children))  # as a `reshape` that has to copy


def _is_users_label(event: Any) -> bool:
    torchs = ("Optimizer.", "## ", "Torch-Compiled", "TorchDynamo", "ProfilerStep", "AOTDispatcher")
    ours = event.name in phases.ALL or event.name.startswith(torchs) or _is_operator(event)
    return event.is_user_annotation and event.device_type == DeviceType.CPU and not ours


def _operator_table(events: list[Any]) -> tuple[Operator, ...]:
    groups: dict[str, list[Any]] = defaultdict(list)
    for event in events:
        groups[event.name].append(event)
    table = [
        Operator(
            name,
            len(group),
            sum(event.self_cpu_time_total for event in group) / 1e6,
            sum(event.self_device_time_total for event in group) / 1e6,
            sum(max(0, e.self_cpu_memory_usage + e.self_device_memory_usage) for e in group),
        )
        for name, group in groups.items()
    ]
    return tuple(sorted(table, key=lambda row: -(row.seconds + row.device_seconds)))


def by_operator(work: Callable[[], object], device: torch.device) -> dict[str, Any]:
    """The fields of an `ArmProfile` that come from `torch.profiler`."""
    on_gpu = device.type == "cuda"
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]
    profiler = torch.profiler.profile(activities=activities, profile_memory=True, acc_events=True)
    with native_stderr_dropped(), tempfile.TemporaryDirectory(prefix="dc_compile-") as place:
        with profiler, phases.Clock(labels=True).running(), torch.profiler.record_function("other"):
            work()
        profiler.export_chrome_trace(f"{place}/trace.json")
        trace = Path(place, "trace.json").read_bytes()
    events = list(profiler.events() or ())
    operators = list(filter(_is_operator, events))
    outermost = list(filter(_is_outermost, operators))
    regions: dict[str, float] = defaultdict(float)
    for event in filter(_is_users_label, events):
        regions[event.name] += event.cpu_time_total / 1e6
    on_device = [e for e in events if e.device_type == DeviceType.CUDA and not e.is_user_annotation]
    raw: Any = profiler.profiler
    own = [e for e in raw.kineto_results.events() if (e.device_type() == DeviceType.CUDA) == on_gpu]
    # The profiler's own wait, as it stops, lies outside the work's label.
    waits = sum(event.name in _WAITS and event.cpu_parent is not None for event in events)
    return {
        "operators": _operator_table(operators),
        "regions": dict(regions),
        "operator_calls": len(outermost),
        "kernel_calls": len(on_device) if on_gpu else sum(map(_computes, outermost)),
        "peak_bytes": peak_among(own),
        "synchronisations": waits if on_gpu else None,
        "trace": trace,
    }


def by_function(work: Callable[[], object]) -> bytes:
    profiler = cProfile.Profile()
    profiler.runcall(work)
    profiler.create_stats()
    return marshal.dumps(profiler.stats)
