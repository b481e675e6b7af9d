"""How well predictions match labels, task by task."""

from __future__ import annotations

import numpy as np
from sklearn import metrics

Scores = dict[str, float | None]  # None where the labels do not allow one


def of_regression(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    if not len(truth):
        return dict.fromkeys(["rmse", "mae", "r2"])
    errors = predicted - truth
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.mean(np.abs(errors))),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if truth.var() else None,
    }


def of_classification(truth: np.ndarray, chances: np.ndarray) -> Scores:
    if not len(truth):
        return dict.fromkeys(["roc_auc", "accuracy", "log_loss"])
    truth, present = truth.astype(int), np.unique(truth).astype(int)
    areas = (metrics.roc_auc_score(truth == each, chances[:, each]) for each in present)
    return {
        "roc_auc": float(np.mean(list(areas))) if len(present) > 1 else None,
        "accuracy": float(np.mean(chances.argmax(1) == truth)),
        "log_loss": float(-np.log(chances[np.arange(len(truth)), truth].clip(1e-7)).mean()),
    }
