"""Train and predict as stock, packed and compiled, from the same weights, and time it."""

from __future__ import annotations

import math
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import deepchem as dc
import numpy as np
import torch
from tqdm.auto import tqdm

from dc_compile.compiler import hardware
from dc_compile.host.datasets import in_memory, with_finite_labels
from dc_compile.options import CompileOptions, require_count
from dc_compile.runtime.loop import Observer
from dc_compile.runtime.randomness import seeded
from dc_compile.tools.memory import peak_bytes
from dc_compile.tools.results import Arm, Benchmark, Timing
from dc_compile.tools.twins import twin, undeferred_options

_PREDICTIONS = 4
_BAR = "{desc}{bar:30} {n}/{total} {elapsed}"
_MEMORY_ROWS = 128  # or two batches; tracing allocations slows stock down tenfold


class _Contestant:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.device = torch.device(model.device)
        self.steps: list[float] = []
        self.rounds: dict[str, list[float]] = {"train": [], "predict": []}
        self.compile_seconds = dict.fromkeys(self.rounds, 0.0)
        self.peaks: dict[str, int] = {}

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def _time(self, phase: str, work: Callable[[], object]) -> None:
        compiling, start = self.model.compile_status.compile_seconds, self._now()
        work()
        self.rounds[phase].append(self._now() - start)
        self.compile_seconds[phase] += self.model.compile_status.compile_seconds - compiling

    def train(self, dataset: Any, seed: int) -> None:
        def work() -> None:
            marks = [self._now()]
            clock = Observer(lambda: marks.append(self._now()))
            self.model.fit(dataset, nb_epoch=1, checkpoint_interval=0, callbacks=[clock])
            self.steps += np.diff(marks).tolist()

        with seeded(seed, self.device):
            self._time("train", work)

    def predict(self, dataset: Any) -> None:
        self._time("predict", lambda: self.model.predict(dataset))

    def weigh(self, dataset: Any) -> None:
        """Trains further, so it comes last."""
        with seeded(0, self.device):
            self.peaks["predict"] = peak_bytes(lambda: self.model.predict(dataset), self.device)
            self.peaks["train"] = peak_bytes(
                lambda: self.model.fit(dataset, nb_epoch=1, checkpoint_interval=0), self.device
            )

    def steady_round(self, phase: str) -> float:
        """The first round holds the warm-up, so it counts only if it is alone, less compiling."""
        first, *later = self.rounds[phase]
        return statistics.median(later) if later else first - self.compile_seconds[phase]

    def timing(self, phase: str, stock: _Contestant, batches: int) -> Timing:
        rounds, steady = self.rounds[phase], self.steady_round(phase)
        gain = (stock.steady_round(phase) - steady) / batches
        set_up = max(self.compile_seconds[phase], rounds[0] - steady)
        return Timing(
            total_seconds=sum(rounds),
            compile_seconds=self.compile_seconds[phase],
            median_batch_seconds=steady / batches,
            speedup=stock.steady_round(phase) / steady,
            total_speedup=sum(stock.rounds[phase]) / sum(rounds),
            break_even_batches=0
            if self is stock
            else math.ceil(set_up / gain)
            if gain > 0
            else None,
            peak_bytes=self.peaks[phase],
            round_seconds=tuple(rounds),
        )


def _rmse(model: Any, dataset: Any, transformers: Sequence[Any]) -> float | None:
    """Over the labels whose weight is not 0. For class probabilities, the root Brier score."""
    predicted = model.predict(dataset, list(transformers))
    if not isinstance(predicted, np.ndarray):
        return None
    labels = dc.trans.undo_transforms(dataset.y, list(transformers)).reshape(len(predicted), -1)
    predicted = predicted.reshape(len(predicted), -1)
    classes, rest = divmod(predicted.shape[1], labels.shape[1])
    counted = dataset.w.reshape(len(labels), -1) != 0
    if rest or counted.shape[1] not in (1, labels.shape[1]) or not counted.any():
        return None
    truth = labels[..., None] if classes == 1 else labels[..., None] == np.arange(classes)
    squares = np.square(predicted.reshape(truth.shape) - truth).mean(axis=2)
    return float(np.sqrt(squares[np.broadcast_to(counted, squares.shape)].mean()))


def _describe(options: CompileOptions) -> str:
    given = [(f.name, getattr(options, f.name), f.default) for f in fields(options)]
    return ", ".join(f"{name}={value!r}" for name, value, usual in given if value != usual)


def describe_machine(device: torch.device) -> str:
    return f"{hardware.describe(device)}; DeepChem {dc.__version__}"


def _split(dataset: Any, seed: int) -> tuple[Any, Any]:
    order = np.random.default_rng(seed).permutation(len(dataset))
    held_out = max(1, len(order) // 5)
    return in_memory(dataset, order[held_out:]), in_memory(dataset, order[:held_out])


def benchmark(
    model: Any,
    dataset: Any,
    *,
    test: Any = None,
    epochs: int = 10,
    transformers: Sequence[Any] = (),
    seed: int = 0,
    progress: bool = True,
) -> Benchmark:
    """Time three copies of the model: stock, packed without the compiler, and compiled.

    The arms take turns, epoch by epoch, on the same batches. The compiled one takes the model's
    `compile()` options, or else the defaults, and never defers. The model itself is not touched.

    Args:
        dataset: Trained on, and predicted for the timing of inference.
        test: For the RMSE. By default a random fifth of `dataset` is held out.
        transformers: Those applied to the labels, so that the RMSE is in their own units.
        seed: For the split, the order of batches and dropout.
        progress: Whether to show a progress bar on standard error.
    """
    require_count("epochs", epochs)
    options = undeferred_options(model)
    if len(dataset) < (2 if test is None else 1) or (test is not None and not len(test)):
        raise ValueError("A benchmark needs at least one row to train on and one to test on.")
    dataset = with_finite_labels(dataset)
    train, test = _split(dataset, seed) if test is None else (dataset, test)
    # Our arms go first: they name a bad row, where stock would fail obscurely.
    arms = {
        "packed": _Contestant(twin(model, options, compiler=False)),
        "compiled": _Contestant(twin(model, options)),
        "stock": _Contestant(twin(model, None)),
    }
    sample = in_memory(train, np.arange(min(len(train), max(_MEMORY_ROWS, 2 * model.batch_size))))
    scores: dict[str, float | None] = {}
    jobs: list[tuple[str, Callable[[str, _Contestant], object]]] = [
        *[("training", lambda _, arm: arm.train(train, seed + len(arm.rounds["train"])))] * epochs,
        *[("predicting", lambda _, arm: arm.predict(train))] * _PREDICTIONS,
        ("scoring", lambda name, arm: scores.update({name: _rmse(arm.model, test, transformers)})),
        ("weighing memory", lambda _, arm: arm.weigh(sample)),
    ]
    bar = tqdm(total=len(jobs) * len(arms), disable=not progress, bar_format=_BAR)
    with bar, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")  # stock's loop
        for title, job in jobs:
            for name, arm in arms.items():
                cold = (
                    name == "compiled"
                    and not arm.rounds["train" if title == "training" else "predict"]
                )
                bar.set_description_str(f"{name}: {'compiling' if cold else title}".ljust(26))
                job(name, arm)
                bar.update()

    stock, batches = arms["stock"], math.ceil(len(train) / model.batch_size)
    results = {}
    for name in ("stock", "packed", "compiled"):
        arm, status = arms[name], arms[name].model.compile_status
        results[name] = Arm(
            train=arm.timing("train", stock, len(arm.steps) // epochs or batches),
            predict=arm.timing("predict", stock, batches),
            test_rmse=scores[name],
            compiled=status.compiled,
            graphs=status.graphs,
            reasons=status.reasons,
            step_seconds=tuple(arm.steps),
        )
    return Benchmark(
        model=type(model).__name__,
        options=_describe(options),
        batch_size=int(model.batch_size),
        epochs=int(epochs),
        train_rows=len(train),
        test_rows=len(test),
        machine=describe_machine(stock.device),
        arms=results,
    )
