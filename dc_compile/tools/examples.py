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

_GRAPH_MODELS = {
    "gcn": "GCNModel",
    "gat": "GATModel",
    "attentivefp": "AttentiveFPModel",
    "mpnn": "MPNNModel",
}


def _recipe(name: str) -> tuple[Any, str, dict[str, Any]]:
    if name == "dmpnn":
        return None, "DMPNNModel", {}
    if name == "weave":
        return dc.feat.WeaveFeaturizer(), "WeaveModel", {"mode": "regression"}
    if name == "multitask":
        return dc.feat.CircularFingerprint(size=1024), "MultitaskRegressor", {"n_features": 1024}
    if find_spec("dgllife") is None:
        raise ModuleNotFoundError(
            f'{name} needs DGL. Run `pip install dgl==1.1.3 dgllife==0.3.2` (the "dgl" extra).'
        )
    return dc.feat.MolGraphConvFeaturizer(use_edges=True), _GRAPH_MODELS[name], {}


def example(name: str, seed: int, say: Callable[[str], None], **settings: Any) -> tuple[Any, Any]:
    featurizer, kind, fixed = _recipe(name)
    with without_warnings(), rdBase.BlockLogs():
        data = load_freesolv(featurizer=featurizer)
    refused = np.array([isinstance(x, np.ndarray) and not x.size for x in data.X])
    if refused.any():
        say(f"Leaving out what {type(featurizer).__name__} refuses: {', '.join(data.ids[refused])}")
        data = data.select((~refused).nonzero()[0])
    torch.manual_seed(seed)
    return getattr(models, kind)(n_tasks=data.y.shape[1], **fixed, **settings), data
