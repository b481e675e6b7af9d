"""Small datasets, and pairs of models that start alike: stock DeepChem is the oracle."""

import contextlib
import copy
import os
import shutil
import subprocess
import sys
from functools import cache
from itertools import pairwise
from unittest import mock

import deepchem as dc
import numpy as np
import pytest
import torch
from deepchem.models.torch_models.dmpnn import DMPNNModel as StockModel

from dc_compile.models import DMPNNModel
from dc_compile.runtime.runner import Runner

CPU = torch.device("cpu")
RMS = dc.metrics.Metric(dc.metrics.rms_score)
SMALL = {"enc_hidden": 20, "ffn_hidden": 12, "batch_size": 4, "device": CPU}
PATHS = {
    "packed": {},
    "inductor": {"defer": False},
    "dynamo": {"backend": "eager"},
    "buckets": {"backend": "eager", "dynamic": False},
}
SMILES = (
    "CCO", "c1ccccc1O", "C", "CC(=O)Nc1ccc(O)cc1", "C1CC1", "FS(F)(F)(F)(F)F", "[Na+].[Cl-]",
    "CN1C=NC2=C1C(=O)N(C)C(=O)N2C", "C/C=C/C(=O)O", "N[C@@H](C)C(=O)O", "O", "ClC(Cl)(Cl)Cl",
    "C12C3C4C1C5C2C3C45", "CC#N",
)  # fmt: skip


@cache
def _graphs(smiles, generators):
    return dc.feat.DMPNNFeaturizer(list(generators) or None).featurize(smiles)


def graphs(smiles=SMILES, generators=()):
    return copy.deepcopy(_graphs(tuple(smiles), generators))


def molecules(smiles=SMILES, *, tasks=1, classes=0, generators=(), weighted=False):
    random, shape = np.random.default_rng(7), (len(smiles), tasks)
    y = random.integers(classes, size=shape).astype(float) if classes else random.normal(size=shape)
    w = random.integers(4, size=shape) / 2 if weighted else np.ones(shape)
    return dc.data.NumpyDataset(graphs(smiles, generators), y, w, list(smiles))


def on_disk(dataset, sizes):
    bounds = np.cumsum([0, *sizes])
    fields = dataset.X, dataset.y, dataset.w, dataset.ids
    shards = ([f[a:b] for f in fields] for a, b in pairwise(bounds))
    return dc.data.DiskDataset.create_dataset(shards, tasks=np.arange(dataset.y.shape[1]))


def build(cls=DMPNNModel, *, seed=2, **settings):
    torch.manual_seed(seed)
    return cls(**SMALL | settings)


def pair(path="packed", **settings):
    """A stock model and a compiled one. `path` is a name in PATHS, or `compile`'s arguments."""
    arguments = PATHS[path] if isinstance(path, str) else path
    return build(StockModel, **settings), build(**settings).compile(**arguments)


@contextlib.contextmanager
def fast_path(model):
    """Fail unless packed code runs inside, and compiled code if the model was told to compile."""
    with mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run:
        yield
    runners = [call.args[0] for call in run.call_args_list]
    assert runners
    assert model.compile_status.family == "dmpnn"
    if not model._compile_session.options.deferred:
        assert model.compile_status.compiled
        assert all(runner.compiles for runner in runners)


def assert_close(got, wanted, tolerance=1e-4):
    got, wanted = (x.detach().cpu().numpy() if torch.is_tensor(x) else x for x in (got, wanted))
    assert np.shape(got) == np.shape(wanted)
    assert np.isfinite(wanted).all()
    scale = np.abs(wanted).max(initial=1e-3)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)


def assert_same_weights(got, wanted, tolerance=1e-4):
    ours, theirs = got.model.state_dict(), wanted.model.state_dict()
    assert list(ours) == list(theirs)
    for name in theirs:
        if not torch.nn.parameter.is_lazy(theirs[name]):
            assert_close(ours[name], theirs[name], tolerance)


def assert_same_gradients(got, wanted):
    for ours, theirs in zip(got.model.parameters(), wanted.model.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_close(ours.grad, theirs.grad)


def assert_same_optimizer(got, wanted):
    ours, theirs = (model._pytorch_optimizer.state_dict() for model in (got, wanted))
    assert ours["param_groups"] == theirs["param_groups"]
    assert ours["state"].keys() == theirs["state"].keys()
    for number, state in theirs["state"].items():
        assert ours["state"][number].keys() == state.keys()
        for name, value in state.items():
            assert ours["state"][number][name].dtype == value.dtype
            assert_close(ours["state"][number][name], value)


def seeded_fit(model, dataset, nb_epoch=2, **arguments):
    """The returned loss, the loss history, and the next number from NumPy's global state."""
    np.random.seed(3)
    history = []
    loss = model.fit(dataset, nb_epoch, all_losses=history, **arguments)
    return [loss, *history, np.random.random()]


def assert_trains_alike(stock, ours, dataset, nb_epoch=2, **arguments):
    wanted = seeded_fit(stock, dataset, nb_epoch, **arguments)
    with fast_path(ours):
        got = seeded_fit(ours, dataset, nb_epoch, **arguments)
    assert_close(got, wanted)
    assert got[-1] == wanted[-1]
    assert ours.get_global_step() == stock.get_global_step()
    assert_same_weights(ours, stock)
    assert_same_gradients(ours, stock)


def assert_predicts_alike(stock, ours, dataset, transformers=()):
    with fast_path(ours):
        got = ours.predict(dataset, list(transformers))
    wanted = stock.predict(dataset, list(transformers))
    assert got.dtype == wanted.dtype
    assert_close(got, wanted)


def weights_of(model):
    return [tensor.clone() for tensor in model.model.state_dict().values()]


def identical(left, right):
    return all(torch.equal(a, b) for a, b in zip(left, right, strict=True))


def run_python(code):
    """What a new process prints."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def require_program(name):
    """Its path. Without it a test skips, or fails where everything should be installed."""
    found = shutil.which(name)
    if not found:
        stop = pytest.fail if os.environ.get("DC_COMPILE_TEST_NO_SKIPS") else pytest.skip
        stop(f"needs {name}")
    return found
