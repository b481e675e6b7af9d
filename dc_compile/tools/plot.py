"""The picture of a benchmark."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dc_compile.tools.files import write_whole

if TYPE_CHECKING:
    from dc_compile.tools.results import Benchmark

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'Plots need matplotlib. Run `pip install matplotlib` (the "examples" extra).'
    ) from None

_COLOURS = {"stock": "#7f7f7f", "packed": "#e69f00", "compiled": "#0072b2"}


def draw(result: Benchmark, path: str | os.PathLike[str]) -> None:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    each, total = figure.subplots(1, 2)
    for name, arm in result.arms.items():
        seconds = np.array(arm.step_seconds)
        steps = np.arange(1, len(seconds) + 1)
        label = f"{name}: median {np.median(seconds) * 1e3:.2f} ms"
        each.plot(steps, seconds * 1e3, color=_COLOURS[name], linewidth=0.7, label=label)
        total.plot([0, *steps], [0, *seconds.cumsum()], color=_COLOURS[name], label=name)
    each.set(xscale="log", yscale="log", xlabel="training step", ylabel="time of the step, ms")
    total.set(xlabel="training step", ylabel="total time with compilation, s")
    for axes in (each, total):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{result.model}, batch size {result.batch_size}", parse_math=False)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower() or "png", dpi=110)
    write_whole(path, picture.getvalue())
