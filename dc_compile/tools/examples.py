"""The models that the commands know by name, each with its featurizer."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import deepchem as dc
import numpy as np
import torch
from rdkit import rdBase

from dc_compile import models
from dc_compile.host.imports import without_warnings
from dc_compile.tools.freesolv import load_freesolv

_CLASSES = {
    "dmpnn": "DMPNNModel",
    "gcn": "GCNModel",
    "gat": "GATModel",
    "attentivefp": "AttentiveFPModel",
    "mpnn": "MPNNModel",
    "weave": "WeaveModel",
}
_BITS = 1024


def featurizer_for(name: str) -> Any:
    if name == "dmpnn":
        return dc.feat.DMPNNFeaturizer()
    if name == "weave":
        return dc.feat.WeaveFeaturizer()
    if name == "multitask":
        return dc.feat.CircularFingerprint(size=_BITS)
    if find_spec("dgllife") is None:
        raise ModuleNotFoundError(
            f'{name} needs DGL. Run `pip install dgl==1.1.3 dgllife==0.3.2` (the "dgl" extra).'
        )
    return dc.feat.MolGraphConvFeaturizer(use_edges=True)


def freesolv(featurizer: Any, say: Callable[[str], None]) -> Any:
    with without_warnings(), rdBase.BlockLogs():
        data = load_freesolv(featurizer=featurizer)
    refused = np.array([isinstance(x, np.ndarray) and not x.size for x in data.X])
    if not refused.any():
        return data
    say(f"Leaving out what {type(featurizer).__name__} refuses: {', '.join(data.ids[refused])}")
    return data.select((~refused).nonzero()[0])


def model_for(name: str, tasks: int, classes: int, seed: int, **settings: Any) -> Any:
    """`classes` is 0 for regression."""
    torch.manual_seed(seed)
    settings |= {"n_classes": classes} if classes else {}
    if name == "multitask":
        kind = models.MultitaskClassifier if classes else models.MultitaskRegressor
        return kind(tasks, _BITS, **settings)
    mode = "classification" if classes else "regression"
    return getattr(models, _CLASSES[name])(n_tasks=tasks, mode=mode, **settings)
