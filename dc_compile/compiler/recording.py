"""Watch Dynamo and Inductor at work. `torch._dynamo.explain` would reset all compiled code."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch


class Event(NamedTuple):
    reason: str
    file: str
    line: int


class Captured(NamedTuple):
    code: str
    rows: list[tuple[str, str, str, tuple[str, ...], str]]  # name, kind, target, inputs, result


@dataclass
class Recording:
    graphs: list[Captured] = field(default_factory=list)
    breaks: list[Event] = field(default_factory=list)
    recompiles: list[Event] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    programs: dict[Any, Any] = field(default_factory=dict)  # in place of the process's own

    def add_graph(self, graph: torch.fx.GraphModule) -> None:
        """Before a backend has changed it."""
        rows = [
            (
                node.name,
                node.op,
                getattr(node.target, "__name__", str(node.target)),
                tuple(each.name for each in node.all_input_nodes),
                _described(node.meta.get("example_value")),
            )
            for node in graph.graph.nodes
        ]
        self.graphs.append(Captured(graph.print_readable(print_output=False), rows))


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}[{', '.join(map(str, value.shape))}]"
    if isinstance(value, list | tuple):
        return ", ".join(map(_described, value))
    return "" if value is None else str(value)


current: ContextVar[Recording | None] = ContextVar("recording", default=None)
_one_at_a_time = threading.RLock()


class _Listener(logging.Handler):
    """Of torch's structured trace, which unlike its logs reports a break every time."""

    def __init__(self, recording: Recording) -> None:
        from torch._dynamo.utils import guard_failures

        super().__init__()
        self._recording, self._failures = recording, guard_failures
        self._counts = {code: len(reasons) for code, reasons in guard_failures.items()}

    def emit(self, record: logging.LogRecord) -> None:
        if current.get() is not self._recording:
            return  # another thread's
        name = getattr(record, "metadata", {}).get("artifact", {}).get("name")
        if name == "dynamo_graph_break_reason":
            self._graph_break(getattr(record, "payload", ""))
        elif name == "recompile_reasons":
            self._recompile()

    def _graph_break(self, text: str) -> None:
        place = re.match(r"Graph break in user code at (.*):(\d+)\n", text)
        told = re.search(r"^(.+)\n\s+Explanation: (.+)", text, re.MULTILINE)
        reason = text.partition("Reason: ")[2].partition("\n")[0]
        if told:
            reason = f"{told[1].removeprefix('Graph Break Reason: ').strip()}. {told[2]}"
        event = Event(reason, *((place[1], int(place[2])) if place else ("", 0)))
        if event not in self._recording.breaks:  # each frame above it reports it again
            self._recording.breaks.append(event)

    def _recompile(self) -> None:
        for code, reasons in list(self._failures.items()):
            new, self._counts[code] = reasons[self._counts.get(code, 0) :], len(reasons)
            if new:
                # The first is about the code that ran last.
                reason = re.sub(r"^\d+/\d+: ", "", str(new[0]).partition("\n")[0]).strip()
                self._recording.recompiles.append(
                    Event(reason, code.co_filename, code.co_firstlineno)
                )


@contextmanager
def recorded() -> Iterator[Recording]:
    """Within this, all is compiled anew and through `torch.compile`, and nothing is kept."""
    from torch._inductor.graph import GraphLowering
    from torch._logging._internal import trace_log

    recording = Recording()
    listener, token = _Listener(recording), current.set(recording)
    keep = mock.patch.object(GraphLowering, "save_output_code", recording.generated.append)
    with _one_at_a_time, keep:
        trace_log.addHandler(listener)
        try:
            yield recording
        finally:
            trace_log.removeHandler(listener)
            current.reset(token)
