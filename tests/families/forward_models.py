"""Small models and data for the families that leave the gradient to autograd."""

import contextlib
import copy
import warnings
from functools import cache
from unittest import mock

import deepchem as dc
import numpy as np
import torch
from deepchem.models import torch_models

import dc_compile
from dc_compile.runtime.routes import FamilyRoute
from tests.support import CPU, SMILES, assert_close, assert_same_weights, seeded_fit

BONDED = tuple(smiles for smiles in SMILES if smiles not in ("C", "O", "[Na+].[Cl-]"))
MODELS = {
    "gcn": (torch_models.GCNModel, {"graph_conv_layers": [8, 6], "predictor_hidden_feats": 5}),
    "gat": (torch_models.GATModel, {"n_attention_heads": 2, "predictor_hidden_feats": 5}),
    "attentivefp": (torch_models.AttentiveFPModel, {"graph_feat_size": 7}),
    "mpnn": (
        torch_models.MPNNModel,
        {"node_out_feats": 6, "edge_hidden_feats": 5, "num_step_set2set": 2},
    ),
    "weave": (
        torch_models.WeaveModel,
        {"mode": "regression", "n_graph_feat": 6, "fully_connected_layer_sizes": [9, 7]}
        | {"weight_init_stddevs": 0.3, "conv_weight_init_stddevs": 0.2},
    ),
    "regressor": (
        dc.models.MultitaskRegressor,
        {"n_features": 512, "layer_sizes": [9], "dropouts": 0.0, "batch_size": 40},
    ),
    "classifier": (
        dc.models.MultitaskClassifier,
        {"n_features": 512, "layer_sizes": [9], "dropouts": 0.0, "batch_size": 40},
    ),
    "cnn": (
        torch_models.CNN,
        {"n_features": 3, "dims": 1, "layer_filters": [6], "kernel_size": 3, "dropouts": 0.0}
        | {"mode": "regression", "weight_init_stddevs": 0.3},
    ),
}
GRAPH_MODELS = ["gcn", "gat", "attentivefp", "mpnn"]


def build(name, cls=None, **settings):
    """Plain descent by default: Adam turns the rounding of a zero gradient into a whole step."""
    torch.manual_seed(0)
    usual = {"n_tasks": 1, "batch_size": 4, "device": CPU, "log_frequency": 1}
    usual["optimizer"] = dc.models.optimizers.GradientDescent(0.01)
    return (cls or MODELS[name][0])(**usual | MODELS[name][1] | settings)


def compiled(model, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DeepChem's WeaveModel neither trains")
        return dc_compile.compile(model, **options)


def pair(name, options=None, **settings):
    return build(name, **settings), compiled(build(name, **settings), **options or {})


@cache
def _features(name, smiles):
    if name == "weave":
        return dc.feat.WeaveFeaturizer().featurize(smiles)
    if name in GRAPH_MODELS:
        return dc.feat.MolGraphConvFeaturizer(use_edges=True).featurize(smiles)
    return np.tile(dc.feat.CircularFingerprint(size=512).featurize(smiles), (9, 1))


def data(name, *, smiles=BONDED, n_tasks=1, mode=None, dims=1, **_):
    random = np.random.default_rng(5)
    if name == "cnn":
        X = random.normal(size=(11, *(9, 7, 8)[:dims], 3))
    else:
        X = copy.deepcopy(_features(name, smiles))
    shape = len(X), n_tasks
    classes = mode == "classification" or name == "classifier"
    y = random.integers(2, size=shape).astype(float) if classes else random.normal(size=shape)
    return dc.data.NumpyDataset(X, y, random.integers(1, 4, size=shape) / 2)


@contextlib.contextmanager
def family_path(model):
    """Fail unless the family's forward runs inside, compiled if the model was told to compile."""
    forward = FamilyRoute._forward
    with mock.patch.object(FamilyRoute, "_forward", autospec=True, side_effect=forward) as spy:
        yield spy
    assert spy.called
    assert model.compile_status.family != "generic"
    assert model.compile_status.compiled != model._compile_session.options.deferred


def assert_alike(stock, ours, dataset, **arguments):
    torch.manual_seed(1)
    wanted = [stock.predict(dataset), seeded_fit(stock, dataset, **arguments)]
    torch.manual_seed(1)
    with family_path(ours):
        assert_close(ours.predict(dataset), wanted[0])
    with family_path(ours):
        assert_close(seeded_fit(ours, dataset, **arguments), wanted[1])
    assert_close(ours.predict(dataset), stock.predict(dataset))
    assert_same_weights(ours, stock, 1e-3)
    has_gradient = [[p.grad is None for p in m.model.parameters()] for m in (ours, stock)]
    assert has_gradient[0] == has_gradient[1]
