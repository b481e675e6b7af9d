"""Labels and weights under DeepChem's built-in losses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dc_compile.data.columns import Column
from dc_compile.data.sparse import lengths_of
from dc_compile.errors import BadRow

_IGNORED_CLASS = -100  # torch's cross-entropy skips this label


def _reject(bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise BadRow(int(bad.reshape(len(bad), -1).any(axis=1).argmax()), problem)


def missing_labels(y: object, w: object) -> np.ndarray | None:
    """Where labels are not finite, or None if all are. Each such label must have weight 0."""
    if not isinstance(y, np.ndarray) or not isinstance(w, np.ndarray) or not y.ndim or not w.ndim:
        return None
    if w.dtype.kind == "f":
        _reject(~np.isfinite(w), "has a NaN or infinite weight. Use 0 to leave a label out.")
    if y.dtype.kind != "f" or len(y) != len(w):
        return None
    missing = ~np.isfinite(y)
    if not missing.any():
        return None
    flat, counted = missing.reshape(len(y), -1), (w != 0).reshape(len(w), -1)
    if flat.shape[1] % counted.shape[1]:
        counted = counted.any(axis=1, keepdims=True)
    _reject(
        flat.reshape(*counted.shape, -1).any(axis=2) & counted,
        "has a NaN or infinite label that counts. Set its weight to 0, or remove the row.",
    )
    return missing


@dataclass(frozen=True)
class Objective:
    """Squared error, or cross-entropy over `classes` logits, for each task."""

    tasks: int
    classes: int = 0

    def understands(self, y: object, w: object) -> bool:
        """False for shapes that stock rejects or broadcasts in a way of its own."""
        if not isinstance(y, np.ndarray) or not isinstance(w, np.ndarray):
            return False
        shapes: list[tuple[int, ...]] = [(self.tasks,), ()] if self.tasks == 1 else [(self.tasks,)]
        if self.classes and self.tasks > 1:
            shapes.append((self.tasks, 1))
        return (
            y.shape[1:] in shapes
            and w.shape[1:] in [(), (1,), (self.tasks,)]
            and y.shape[:1] == w.shape[:1] != ()
            and y.dtype.kind in "biuf"
            and w.dtype.kind in "biuf"
        )

    def clean(self, y: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Float32 labels, one column a task, and where they count. Raises for unusable ones."""
        missing = missing_labels(y, w)
        labels = y.reshape(len(y), self.tasks).astype(np.float32)
        present = np.ones(labels.shape, bool) if missing is None else ~missing.reshape(labels.shape)
        if self.classes:
            labels = np.trunc(labels)
            present &= labels != _IGNORED_CLASS
            _reject(
                present & ((labels < 0) | (labels >= self.classes)),
                f"has a class outside 0 to {self.classes - 1}. Mend the label, or raise n_classes.",
            )
        return np.where(present, labels, np.float32(0)), present

    def columns(self, y: np.ndarray, w: np.ndarray, bounds: np.ndarray) -> list[Column]:
        """Labels, and weights such that a weighted sum over a batch is stock's mean loss."""
        labels, present = self.clean(y, w)
        sizes = lengths_of(bounds)
        weights = w.reshape(len(w), math.prod(w.shape[1:])).astype(np.float64)
        if self.classes and self.tasks == 1 and w.ndim == 2:
            # Stock broadcasts n losses against n by 1 weights: each gets the mean weight.
            weights = (np.add.reduceat(weights[:, 0], bounds[:-1]) / sizes).repeat(sizes)[:, None]
        weights = weights * present / (sizes * self.tasks).repeat(sizes)[:, None]
        return [
            Column(labels, bounds, "molecules"),
            Column(weights.astype(np.float32), bounds, "molecules"),
        ]
