"""The CUDA path against stock on the same device."""

import io

import deepchem as dc
import pytest
import torch

import dc_compile
from tests import support
from tests.runtime import test_generic as generic
from tests.runtime.test_fit import absolute_error
from tests.support import (
    assert_close,
    assert_predicts_alike,
    assert_trains_alike,
    fast_path,
    molecules,
    seeded_fit,
)

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
CUDA = torch.device("cuda")
GRAPHS = {"mode": "reduce-overhead"}
ROUTES = pytest.mark.parametrize(
    "arguments",
    [{}, {"mode": "default"}, GRAPHS, {"mode": "max-autotune"}, {"backend": "cudagraphs"}],
    ids=["packed", "default", "reduce-overhead", "max-autotune", "cudagraphs"],
)


def pair(arguments, **settings):
    return support.pair(arguments, device=CUDA, **settings)


@ROUTES
def test_trains_predicts_and_restores_as_stock(arguments):
    stock, ours = pair(arguments, log_frequency=3)
    for smiles in (support.SMILES, ["C", "O"], ["CCO"]):
        assert_trains_alike(stock, ours, molecules(smiles, weighted=True))
        assert_predicts_alike(stock, ours, molecules(smiles))
    support.assert_same_optimizer(ours, stock)
    stock.restore(model_dir=ours.model_dir)
    assert_trains_alike(stock, ours, molecules(), restore=True)
    assert ours.compile_status.graphs <= 2
    assert ours.compile_status.reasons == ()


@ROUTES
def test_no_step_waits_for_the_device(arguments):
    _, model = pair(arguments, log_frequency=1000)
    seeded_fit(model, molecules())

    def forbid_waiting(model, step):
        torch.cuda.set_sync_debug_mode("error" if 12 < step < 40 else "default")

    try:
        with fast_path(model):
            model.fit(molecules(), 10, callbacks=forbid_waiting)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.get_global_step() == 48


@pytest.mark.parametrize("arguments", [GRAPHS, {"defer": False}])
def test_steps_are_replayed_as_cuda_graphs(arguments):
    _, model = pair(arguments)
    seeded_fit(model, molecules())
    with torch.profiler.profile() as profile:
        model.fit(molecules(), 2, checkpoint_interval=0)
    assert sum("cudaGraphLaunch" in event.name for event in profile.events()) == 8


def test_validation_between_cuda_graph_replays():
    stock, ours = pair(GRAPHS, log_frequency=1)
    validate = dc.models.ValidationCallback(molecules(), 3, [support.RMS], io.StringIO())
    assert_trains_alike(stock, ours, molecules(), 3, callbacks=validate)


def test_custom_loss_under_cuda_graphs():
    assert_trains_alike(*pair(GRAPHS), molecules(), loss=absolute_error)


def test_classification_with_another_optimizer_under_cuda_graphs():
    optimizer = dc.models.optimizers.GradientDescent(0.1)
    models = pair(GRAPHS, mode="classification", n_tasks=2, optimizer=optimizer)
    assert_trains_alike(*models, molecules(tasks=2, classes=3))


def test_dropout_stays_random_under_cuda_graphs():
    _, model = pair(GRAPHS, enc_dropout_p=0.3, learning_rate=0.0, log_frequency=1)
    with fast_path(model):
        assert len(set(seeded_fit(model, molecules().select([3]), 6)[1:-1])) == 6


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_narrow_precision(precision):
    stock, ours = pair(GRAPHS | {"precision": precision}, log_frequency=1)
    with fast_path(ours):
        assert_close(seeded_fit(ours, molecules()), seeded_fit(stock, molecules()), 0.02)


def test_generic_path_under_cuda_graphs():
    stock, ours = generic.mlp(device=CUDA), generic.mlp(device=CUDA).compile(**GRAPHS)
    assert_close(seeded_fit(ours, generic.table()), seeded_fit(stock, generic.table()))
    assert_close(ours.predict(generic.table()), stock.predict(generic.table()))
    assert ours.compile_status.compiled


def test_tools():
    _, model = pair(GRAPHS)
    assert dc_compile.verify(model, molecules()).ok
    result = dc_compile.benchmark(model, molecules(), epochs=2, progress=False)
    assert result.arms["compiled"].compiled
