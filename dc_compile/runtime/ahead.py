"""Prepare the next batch on a second thread while a step runs, where nobody could tell."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

from dc_compile.runtime.randomness import host_random_state, random_state

Item = TypeVar("Item")
_PROBES = 2  # steps that run in plain order, to see what they draw and what preparing costs
WORTHWHILE_SECONDS = 1e-3  # handing a batch to a thread takes about a tenth of this


def has_spare_core(device: torch.device) -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return device.type == "cuda" or (cores or 1) > torch.get_num_threads()


def prepared_ahead(
    batches: Iterable[Any], prepare: Callable[[Any], Item], device: torch.device
) -> Generator[Item, None, None]:
    """`map(prepare, batches)`, for a generator that draws on no random state but NumPy's.

    Batches are drawn on this thread. If preparing one draws a random number, or a step draws one
    of NumPy's or Python's, the order would matter, and so nothing is done ahead.
    """
    batches, safe, seconds = iter(batches), True, 0.0
    for batch in islice(batches, _PROBES):
        before, start = random_state(device), time.perf_counter()
        item = prepare(batch)
        seconds = time.perf_counter() - start
        safe &= before == random_state(device)
        before = host_random_state()
        yield item
        safe &= before == host_random_state()
    if not safe or seconds < WORTHWHILE_SECONDS:
        yield from map(prepare, batches)
        return
    with ThreadPoolExecutor(1, "dc_compile") as worker:
        ready = [worker.submit(prepare, batch) for batch in islice(batches, 1)]
        while ready:
            item, failure = ready.pop().result(), None
            state = np.random.get_state()
            try:
                ready += [worker.submit(prepare, batch) for batch in islice(batches, 1)]
            except Exception as error:
                failure = error  # stock would take this step first
            try:
                yield item
            except GeneratorExit:
                np.random.set_state(state)  # the batch that was drawn early is never used
                raise
            if failure:
                raise failure
