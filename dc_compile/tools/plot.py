"""The pictures of a benchmark, a profile and a training."""

from __future__ import annotations

import io
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dc_compile.data.files import write_whole
from dc_compile.tools.document import printable

if TYPE_CHECKING:
    from dc_compile.tools.profile_result import Profile
    from dc_compile.tools.results import Benchmark

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'Plots need matplotlib. Run `pip install matplotlib` (the "examples" extra).'
    ) from None

_COLOURS = {"stock": "#7f7f7f", "packed": "#e69f00", "compiled": "#0072b2"}
_MOST_PANELS = 24
_PHASE_COLOURS = {
    "batch preparation": "#e69f00",
    "forward": "#56b4e9",
    "backward": "#0072b2",
    "fused step": "#009e73",
    "optimizer": "#cc79a7",
    "callbacks": "#f0e442",
    "checkpoints": "#d55e00",
    "other": "#b0b0b0",
}


def of_steps(result: Benchmark) -> Figure:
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
    figure.suptitle(f"{printable(result.model)}, batch size {result.batch_size}", parse_math=False)
    return figure


def of_phases(result: Profile) -> Figure:
    figure = Figure(figsize=(9, 2.1), layout="constrained")
    axes, ends = figure.subplots(), np.zeros(len(result.arms))
    for phase, colour in _PHASE_COLOURS.items():
        widths = np.array([arm.phases.get(phase, 0) * 1e3 for arm in result.arms.values()])
        if widths.any():
            axes.barh(list(result.arms), widths, left=ends, color=colour, label=phase)
            ends = ends + widths
    axes.invert_yaxis()
    axes.set(xlabel="one run, ms")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    return figure


def _panels(tasks: Sequence[str]) -> tuple[Figure, list[Any]]:
    """One for each of the first tasks."""
    tasks = tasks[:_MOST_PANELS]
    columns = min(4, len(tasks))
    rows = -(-len(tasks) // columns)
    figure = Figure(figsize=(4.2 * columns, 4.2 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(tasks))]
    for axes, task in zip(panels, tasks, strict=True):
        axes.set_title(textwrap.fill(printable(task)[:120], 40), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def of_parity(outcomes: Mapping[str, Sequence[Any]], tasks: Sequence[str]) -> Figure:
    figure, panels = _panels(tasks)
    for task, axes in enumerate(panels):
        for part, found in outcomes.items():
            axes.scatter(found[task].truth, found[task].predicted, s=12, alpha=0.7, label=part)
        ends = [*axes.get_xlim(), *axes.get_ylim()]
        limits = min(ends), max(ends)
        axes.plot(limits, limits, color="#7f7f7f", linewidth=0.7)
        axes.set(xlabel="measured", ylabel="predicted", xlim=limits, ylim=limits)
        axes.legend(frameon=False)
    return figure


def of_roc(outcomes: Mapping[str, Sequence[Any]], tasks: Sequence[str]) -> Figure:
    """With more than two classes, each against the rest."""
    from sklearn.metrics import roc_curve

    figure, panels = _panels(tasks)
    for task, axes in enumerate(panels):
        axes.plot([0, 1], [0, 1], color="#7f7f7f", linewidth=0.7, label="chance")
        for part, found in outcomes.items():
            truth, chances = found[task][:2]
            classes = range(chances.shape[1]) if chances.shape[1] > 2 else [1]
            for each in (each for each in classes if 0 < (truth == each).sum() < len(truth)):
                curve = roc_curve(truth == each, chances[:, each])[:2]
                axes.plot(*curve, label=f"{part}, class {each}" if len(classes) > 1 else part)
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
        axes.legend(frameon=False)
    return figure


def as_png(figure: Figure) -> bytes:
    return _encoded(figure, "png")


def _encoded(figure: Figure, kind: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()


def as_svg(figure: Figure) -> bytes:
    return _encoded(figure, "svg")


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    write_whole(path, _encoded(figure, Path(path).suffix[1:].lower() or "png"))
