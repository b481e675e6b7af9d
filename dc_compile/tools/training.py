"""What `dc-compile train` does: split, scale, train a DMPNN, and score it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import deepchem as dc
import numpy as np
import torch

from dc_compile import models
from dc_compile.compiler import backends
from dc_compile.options import CompileOptions
from dc_compile.runtime.deferral import Ledger
from dc_compile.runtime.randomness import seeded
from dc_compile.tools import scores, splits

FEWEST_ROWS, _MOST_CLASSES = 10, 100
_DIVISOR = 10  # of the sum over atoms. A mean would hide the molecule's size.
# Weight decay at its most, and times the peak rate and the steps, so that a long run gets less.
_MOST_DECAY, _TOTAL_DECAY = 0.3, 1.5
# The best of many epochs on few validation rows is mostly luck, so only a clear loss counts.
_OVERFITTED = 1.25


class Recipe(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float


class Outcome(NamedTuple):
    """Of one task on one part, for the rows that have its label."""

    truth: np.ndarray
    predicted: np.ndarray
    scores: scores.Scores


class Trained(NamedTuple):
    model: Any
    transformers: list[Any]
    classes: int
    kept_epoch: int
    rows: dict[str, np.ndarray]  # of each part
    outcomes: dict[str, list[Outcome]]  # for "validation" and "test"


class _WarmThenCool(dc.models.optimizers.LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, peak: float, steps: int) -> None:
        self.initial_rate, self._steps = peak, steps

    def _share(self, step: int) -> float:
        warming = (step + 1) / max(1, 0.05 * self._steps)
        return min(warming, 0.505 + 0.495 * math.cos(math.pi * min(1, step / self._steps)))

    def _create_pytorch_schedule(self, optimizer: Any) -> Any:
        return torch.optim.lr_scheduler.LambdaLR(optimizer, self._share)


def count_classes(dataset: Any, task: str | None) -> int:
    """0 for regression, which is the default unless all labels are 0 or 1."""
    labels = dataset.y[dataset.w != 0]
    if task == "regression" or (task is None and not np.isin(labels, (0, 1)).all()):
        return 0
    unfit = (dataset.w != 0) & ~np.isin(dataset.y, range(_MOST_CLASSES))
    if unfit.any():
        row, column = np.argwhere(unfit)[0]
        raise ValueError(
            f"Row {dataset.rows[row]} has the label {dataset.y[row, column]:g}, and a class is a "
            f"whole number from 0 to {_MOST_CLASSES - 1}. Mend it, or train a regression."
        )
    return max(2, int(labels.max(initial=0)) + 1)


def _scaling(dataset: Any) -> Any:
    """DeepChem's statistics would count the zeros that stand for missing labels."""
    transformer = dc.trans.NormalizationTransformer(transform_y=True, dataset=dataset.select([0]))
    labels = np.where(dataset.w != 0, dataset.y, np.nan)
    spread = np.nanstd(labels, 0)
    transformer.y_means, transformer.y_stds = np.nanmean(labels, 0), np.where(spread, spread, 1)
    return transformer


def _outcomes(model: Any, part: Any, transformers: list[Any], classes: int) -> list[Outcome]:
    predicted = model.predict(part, transformers).reshape(*part.y.shape, -1)
    if not np.isfinite(predicted).all():
        raise ValueError("The training has diverged. Lower the learning rate.")
    found = []
    for task, known in enumerate(part.w.T != 0):
        pair = part.y[known, task], predicted[known, task] if classes else predicted[known, task, 0]
        judge = scores.of_classification if classes else scores.of_regression
        found.append(Outcome(*pair, judge(*pair)))
    return found


def _badness(outcomes: Sequence[Outcome], transformers: list[Any]) -> float:
    """The validation loss, with each task in its own scale."""
    if transformers:
        pairs = zip(outcomes, transformers[0].y_stds, strict=True)
        return sum((outcome.scores["rmse"] or 0) / spread for outcome, spread in pairs)
    return sum(outcome.scores["log_loss"] or 0 for outcome in outcomes)


def _build(recipe: Recipe, part: Any, classes: int, device: torch.device) -> Any:
    steps = recipe.epochs * math.ceil(len(part) / recipe.batch_size)
    rate = _WarmThenCool(recipe.learning_rate, steps)
    decay = min(_MOST_DECAY, _TOTAL_DECAY / (recipe.learning_rate * steps))
    model = models.DMPNNModel(
        mode="classification" if classes else "regression",
        n_classes=classes,
        n_tasks=part.y.shape[1],
        batch_size=recipe.batch_size,
        aggregation="norm",
        aggregation_norm=_DIVISOR,
        optimizer=dc.models.optimizers.AdamW(rate, weight_decay=decay),
        device=device,
    )
    # All of the work is known, so the compiler comes at once or not at all.
    pays = Ledger().compiler_pays("fit", recipe.epochs * len(part), recipe.batch_size)
    compiles = pays and not backends.missing_cxx(CompileOptions(), device)
    model.compile(defer=not compiles)
    model._compile_session.compiler_off |= not compiles
    return model


def train(
    dataset: Any,
    recipe: Recipe,
    *,
    task: str | None,
    split: str,
    seed: int,
    device: torch.device,
    advance: Callable[[], object] = lambda: None,
) -> Trained:
    """`dataset` is from `read_molecules`. Its rows without any label are in no part."""
    classes, labelled = count_classes(dataset, task), dataset.w.any(axis=1).nonzero()[0]
    if len(labelled) < FEWEST_ROWS:
        raise ValueError(f"Only {len(labelled)} rows have a label. Training needs {FEWEST_ROWS}.")
    divide = splits.by_scaffold if split == "scaffold" else splits.at_random
    rows = [labelled[part] for part in divide(dataset.ids[labelled], seed)]
    training, validation, test = map(dataset.select, rows)
    for name, known in zip(dataset.tasks, training.w.any(axis=0), strict=True):
        if not known:
            raise ValueError(f"No training row has a label for {name!r}. Leave that target out.")
    transformers = [] if classes else [_scaling(training)]
    for transformer in transformers:
        training = transformer.transform(training)
    with seeded(seed, device):
        model = _build(recipe, training, classes, device)
        best: tuple[float, int, Any] = math.inf, 0, None
        for epoch in range(1, recipe.epochs + 1):
            model.fit(training, nb_epoch=1, checkpoint_interval=0)
            badness = _badness(_outcomes(model, validation, transformers, classes), transformers)
            if badness <= best[0]:
                best = badness, epoch, copy.deepcopy(model.model.state_dict())
            advance()
    if badness > _OVERFITTED * best[0]:
        epoch = best[1]
        model.model.load_state_dict(best[2])
    parts = {"validation": validation, "test": test}
    outcomes = {name: _outcomes(model, p, transformers, classes) for name, p in parts.items()}
    by_part = dict(zip(splits.PARTS, rows, strict=True))
    return Trained(model, transformers, classes, epoch, by_part, outcomes)
