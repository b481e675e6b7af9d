"""What `benchmark()` returns, and its table."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from dc_compile.data.files import write_whole
from dc_compile.tools.document import Block, Document, Heading, Picture, Table, Text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Timing:
    """One arm's training or inference. A round is an epoch, or a prediction of the dataset."""

    total_seconds: float  # compilation included
    compile_seconds: float
    median_batch_seconds: float  # the median round over its number of batches
    speedup: float  # over stock, by the medians
    total_speedup: float  # over stock, by the totals
    break_even_batches: int | None  # from which the total is below stock's; None for never
    peak_bytes: int
    round_seconds: tuple[float, ...] = field(repr=False)


@dataclass(frozen=True)
class Arm:
    train: Timing
    predict: Timing
    test_rmse: float | None  # None where the predictions are not comparable with the labels
    compiled: bool
    graphs: int
    reasons: tuple[str, ...]
    step_seconds: tuple[float, ...] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Benchmark(Document):
    """The arms are "stock", "packed" (our path without the compiler) and "compiled"."""

    model: str
    options: str
    batch_size: int
    epochs: int
    train_rows: int
    test_rows: int
    machine: str
    arms: Mapping[str, Arm]

    def to_json(self, path: str | os.PathLike[str]) -> None:
        record = _finite({"format_version": FORMAT_VERSION, **asdict(self)})
        write_whole(path, json.dumps(record, indent=1, allow_nan=False).encode())

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the time of each training step and the running total. The suffix sets the format."""
        from dc_compile.tools import plot

        plot.save(plot.of_steps(self), path)

    def _draw(self) -> bytes:
        from dc_compile.tools import plot

        return plot.as_svg(plot.of_steps(self))

    def _title(self) -> str:
        return (
            f"{self.model}, batch size {self.batch_size}, {self.epochs} epochs on "
            f"{self.train_rows} rows, {self.test_rows} test rows; compile({self.options})"
        )

    def _blocks(self) -> list[Block]:
        packed, compiled = self.arms["packed"], self.arms["compiled"]
        blocks: list[Block] = [Text(self.machine), Picture("The time of each step", self._draw)]
        head = ["arm", "total s", "compiling s", "ms a batch", "speed-up", "with compiling"]
        for title, phase in [("Time for training", "train"), ("Time for inference", "predict")]:
            rows = [[name, *_cells(getattr(arm, phase))] for name, arm in self.arms.items()]
            by_packing, by_both = getattr(packed, phase).speedup, getattr(compiled, phase).speedup
            blocks += [
                Heading(title),
                Table([*head, "break-even", "peak MB"], rows),
                Text(f"Packing gives {by_packing:.1f}x, the compiler {by_both / by_packing:.2f}x."),
            ]
        scores = [f"{n} {a.test_rmse:.3f}" for n, a in self.arms.items() if a.test_rmse is not None]
        lines = [f"Test RMSE: {', '.join(scores) or 'not defined for this model'}"]
        lines.append("Training magnifies rounding, so the RMSEs drift apart as two seeds' would.")
        lines.append("Break-even is the number of batches after which an arm is ahead of stock.")
        if not compiled.compiled:
            lines.append("The compiled arm ran no compiled code.")
        lines += [f"Reason: {reason}" for reason in compiled.reasons]
        return [*blocks, Heading("Notes"), *map(Text, lines)]


def _cells(timing: Timing) -> list[str]:
    return [
        f"{timing.total_seconds:.2f}",
        f"{timing.compile_seconds:.1f}",
        f"{timing.median_batch_seconds * 1e3:.3f}",
        f"{timing.speedup:.1f}x",
        f"{timing.total_speedup:.2f}x",
        {None: "never", 0: "-"}.get(timing.break_even_batches, f"{timing.break_even_batches}"),
        f"{timing.peak_bytes / 1e6:.1f}",
    ]


def _finite(value: Any) -> Any:
    """JSON has no NaN, which a diverged model's RMSE would be."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
