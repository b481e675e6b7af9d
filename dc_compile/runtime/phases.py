"""Name the parts of a call, for `profile`. When nobody is measuring, a name costs nothing."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
PREPARATION, FORWARD, BACKWARD = "batch preparation", "forward", "backward"
FUSED, OPTIMIZER = "fused step", "optimizer"
CALLBACKS, CHECKPOINTS, COMPILATION, OTHER = "callbacks", "checkpoints", "compilation", "other"
OF_A_STEP = (PREPARATION, FORWARD, BACKWARD, FUSED, OPTIMIZER, OTHER)
ALL = (*OF_A_STEP[:-1], CALLBACKS, CHECKPOINTS, OTHER, COMPILATION)

_UNMEASURED = nullcontext()


class Clock:
    """Gives each moment to the innermost phase. `wait` lets a device finish its work."""

    def __init__(self, wait: Callable[[], object] = lambda: None, labels: bool = False) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._wait, self._labels = wait, labels
        self._open = [OTHER]
        self._since = time.perf_counter()

    def _charge(self) -> None:
        self._wait()
        now = time.perf_counter()
        self.seconds[self._open[-1]] += now - self._since
        self._since = now

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._charge()
        self._open.append(name)
        try:
            with torch.profiler.record_function(name) if self._labels else _UNMEASURED:
                yield
        finally:
            self._charge()
            self._open.pop()

    @contextmanager
    def running(self) -> Iterator[None]:
        token, self._since = _clock.set(self), time.perf_counter()
        try:
            yield
        finally:
            self._charge()
            _clock.reset(token)


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


def phase(name: str) -> AbstractContextManager[Any]:
    clock = _clock.get()
    return _UNMEASURED if clock is None else clock.phase(name)


def each_in(name: str, items: Iterable[Item]) -> Iterable[Item]:
    """The items, with the making of each in this phase."""
    return items if _clock.get() is None else _each_in(name, iter(items))


def _each_in(name: str, items: Iterator[Item]) -> Iterator[Item]:
    while True:
        with phase(name):
            try:
                item = next(items)
            except StopIteration:
                return
        yield item
