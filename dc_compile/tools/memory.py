"""The peak of what a call allocates. Resident size would count what earlier calls left behind."""

from __future__ import annotations

import gc
import os
import sys
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch


@contextmanager
def native_stderr_dropped() -> Iterator[None]:
    """The profiler's C++ library announces each start and stop, and each older block freed."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def peak_among(events: Iterable[Any]) -> int:
    """The most bytes held at once, by a profiler's raw events."""
    changes = sorted((e for e in events if e.name() == "[memory]"), key=lambda e: e.start_ns())
    return max(accumulate((event.nbytes() for event in changes), initial=0))


def _tensor_peak_on_cpu(work: Callable[[], object]) -> int:
    profiler = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
    with native_stderr_dropped(), profiler:
        work()
    assert profiler.kineto_results is not None
    return peak_among(profiler.kineto_results.events())


def _tensor_peak_on_cuda(work: Callable[[], object], device: torch.device) -> int:
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    work()
    return torch.cuda.max_memory_allocated(device) - before


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The peak of tensors on the device, plus that of Python's and NumPy's objects."""
    gc.collect()
    was_tracing, objects = tracemalloc.is_tracing(), 0

    def traced() -> None:
        nonlocal objects
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            work()
            objects = tracemalloc.get_traced_memory()[1] - before
        finally:
            if not was_tracing:
                tracemalloc.stop()

    if device.type == "cuda":
        return _tensor_peak_on_cuda(traced, device) + objects
    return _tensor_peak_on_cpu(traced) + objects
