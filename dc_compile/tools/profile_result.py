"""What `profile()` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dc_compile.data.files import write_whole
from dc_compile.runtime import phases
from dc_compile.tools.document import Block, Document, Folded, Heading, Picture, Table, Text
from dc_compile.tools.measuring import ArmProfile

_OPERATORS_SHOWN = 8


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2 if seconds < 0.1 else 0}f}"


@dataclass(frozen=True, repr=False)
class Profile(Document):
    """The arms are "stock" and "compiled"."""

    name: str
    work: str
    batches: int | None  # in one run; None where the work is a function of the user's
    machine: str
    path: str
    reasons: tuple[str, ...]
    arms: Mapping[str, ArmProfile]
    advice: tuple[str, ...]

    @property
    def speedup(self) -> float:
        return self.arms["stock"].seconds / self.arms["compiled"].seconds

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each arm's Chrome trace and cProfile file, and return their paths."""
        files = {}
        for name, arm in self.arms.items():
            files[Path(folder, f"{name}.trace.json")] = arm.trace
            files[Path(folder, f"{name}.prof")] = arm.python_profile
        for path, content in files.items():
            write_whole(path, content)
        return list(files)

    def _title(self) -> str:
        return f"Where the time goes in {self.name}: {self.work}"

    def _draw(self) -> bytes:
        from dc_compile.tools import plot

        return plot.as_svg(plot.of_phases(self))

    def _phase_table(self) -> Table:
        def cells(arm: ArmProfile, phase: str) -> list[str]:
            if phase not in arm.phases:
                return ["", ""]
            share = (
                "once" if phase == phases.COMPILATION else f"{arm.phases[phase] / arm.seconds:.0%}"
            )
            return [_milliseconds(arm.phases[phase]), share]

        stock, ours = self.arms["stock"], self.arms["compiled"]
        rows = [
            [phase, *cells(stock, phase), *cells(ours, phase)]
            for phase in phases.ALL
            if phase in stock.phases or phase in ours.phases
        ]
        total = ["total", _milliseconds(stock.seconds), "", _milliseconds(ours.seconds), ""]
        rows.insert(len(rows) - (phases.COMPILATION in ours.phases), total)
        return Table(["phase", "stock, ms", "share", "compiled, ms", "share"], rows)

    def _count_table(self) -> Table:
        arms = list(self.arms.values())
        rows: list[list[object]] = [
            ["operator calls", *(arm.operator_calls for arm in arms)],
            ["kernel calls", *(arm.kernel_calls for arm in arms)],
            ["peak of tensors, MB", *(f"{arm.peak_bytes / 1e6:.2f}" for arm in arms)],
        ]
        if arms[0].synchronisations is not None:
            rows.append(["waits for the GPU", *(arm.synchronisations for arm in arms)])
        for label in dict.fromkeys(label for arm in arms for label in arm.regions):
            times = (_milliseconds(a.regions[label]) if label in a.regions else "" for a in arms)
            rows.append([f"label {label}, ms", *times])
        return Table(["in one run", *self.arms], rows)

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = [Text(f"{self.machine}. Path: {self.path}.")]
        blocks += [Text(f"Note: {reason}.") for reason in self.reasons]
        blocks += [Heading("Phases"), self._phase_table(), Picture("Time by phase", self._draw)]
        blocks += [Heading("Counts"), self._count_table()]
        for name, arm in self.arms.items():
            on_gpu = arm.synchronisations is not None
            head = ["operator", "calls", "own ms", *["GPU ms"] * on_gpu, "allocated MB"]
            rows = [
                [
                    *(each.name, each.calls, _milliseconds(each.seconds)),
                    *[_milliseconds(each.device_seconds)] * on_gpu,
                    f"{each.allocated_bytes / 1e6:.2f}",
                ]
                for each in arm.operators
            ]
            if rows:
                blocks += [Heading(f"Operators: {name}"), Table(head, rows[:_OPERATORS_SHOWN])]
            if rest := rows[_OPERATORS_SHOWN:]:
                blocks.append(Folded(f"{len(rest)} more", [Table(head, rest)]))
        return [*blocks, Heading("Advice"), *map(Text, self.advice)]
