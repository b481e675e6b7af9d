"""What users do with a model besides `fit` and `predict`."""

import io
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import deepchem as dc
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dc_compile
from dc_compile import CompileWarning
from dc_compile.runtime import fused_update, optimizer
from tests import support
from tests.families import forward_models
from tests.families.forward_models import family_path
from tests.runtime.test_generic import TorchModel, mlp, table
from tests.support import RMS, assert_close, assert_same_weights, seeded_fit

KINDS = ["dmpnn", "gcn", "regressor", "generic"]


def stock_model(kind, **settings):
    if kind == "dmpnn":
        return support.build(support.StockModel, log_frequency=1, **settings)
    if kind == "generic":
        return mlp(TorchModel, **settings)
    return forward_models.build(kind, **settings)


def our_model(kind, options=None, **settings):
    return dc_compile.compile(stock_model(kind, **settings), **options or {})


def data_for(kind):
    own = {"dmpnn": support.molecules, "generic": table}
    return own[kind]() if kind in own else forward_models.data(kind)


@pytest.mark.parametrize("options", [{}, {"backend": "aot_eager"}])
@pytest.mark.parametrize("name", ["regressor", "cnn"])
def test_uncertainty_keeps_dropout_random(name, options):
    stock, ours = forward_models.pair(name, options, uncertainty=True, dropouts=0.4)
    dataset, results = forward_models.data(name).select(range(8)), []
    for model in (stock, ours):
        torch.manual_seed(0)
        model.predict(dataset)
        results.append(model.predict_uncertainty(dataset, masks=300))
    with family_path(ours):
        first, second = (ours.predict_uncertainty(dataset, masks=1)[0] for _ in range(2))
    assert (first != second).any()
    assert np.abs(results[1][0] - results[0][0]).max() < 0.2 * results[0][1].max()
    assert_close(results[1][1], results[0][1], 0.15)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_embedding(name):
    stock, ours = forward_models.pair(name)
    dataset = forward_models.data(name)
    with family_path(ours):
        assert_close(ours.predict_embedding(dataset), stock.predict_embedding(dataset))


@pytest.mark.parametrize("kind", ["classifier", "generic"])
def test_saliency(kind):
    stock, ours = stock_model(kind), our_model(kind, {"backend": "aot_eager"})
    dataset, maps = data_for(kind), []
    for model in (stock, ours):
        model.predict(dataset)
        found = model.compute_saliency(dataset.X[0])
        maps.append(found[1] if isinstance(found, list) else found)
    assert ours.compile_status.compiled
    assert np.abs(maps[0]).max() > 0
    assert_close(maps[1], maps[0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_hyperparameter_search(kind, tmp_path):
    def search(make, folder):
        np.random.seed(0)
        searcher = dc.hyper.GridHyperparamOpt(lambda **settings: make(kind, **settings))
        best, chosen, scores = searcher.hyperparam_search(
            {"batch_size": [3, 5]},
            *[data_for(kind)] * 2,
            RMS,
            nb_epoch=1,
            use_max=False,
            logdir=str(tmp_path / folder),
        )
        return best, chosen, list(scores.values())

    got, wanted = search(our_model, "ours"), search(stock_model, "stock")
    assert got[0].compile_status.family == {"regressor": "multitask"}.get(kind, kind)
    assert got[1] == wanted[1]
    assert_close(got[2], wanted[2], 1e-3)


@pytest.mark.parametrize("kind", ["dmpnn", "regressor"])
def test_folds_share_their_compiled_code(kind):
    graphs, counts = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for train, valid in dc.splits.IndexSplitter().k_fold_split(data_for(kind), 3):
        stock, ours = stock_model(kind), our_model(kind, {"backend": backend})
        assert_close(seeded_fit(ours, train), seeded_fit(stock, train))
        assert_close(ours.predict(valid), stock.predict(valid))
        assert ours.compile_status.compiled
        counts.append(len(graphs))
    assert counts[0] == counts[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_early_stopping_and_the_best_checkpoint(kind, tmp_path):
    def stop(model, step, **_):
        if step == 4:
            raise StopIteration

    models, dataset = [stock_model(kind), our_model(kind)], data_for(kind)
    for number, model in enumerate(models):
        folder = str(tmp_path / str(number))
        best = dc.models.ValidationCallback(dataset, 2, [RMS], io.StringIO(), save_dir=folder)
        with pytest.raises(StopIteration):
            seeded_fit(model, dataset, 5, callbacks=[best, lambda m, _: m.model.train(), stop])
        assert model.get_global_step() == 4
        model.restore(model_dir=folder)
    assert_same_weights(*models, 1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_tensorboard(kind):
    logs = []
    for model in (stock_model(kind, tensorboard=True), our_model(kind, tensorboard=True)):
        seeded_fit(model, data_for(kind))
        model._summary_writer.close()
        events = EventAccumulator(model.model_dir).Reload().Scalars("loss")
        logs.append([(event.step, event.value) for event in events])
    assert len(logs[0]) > 2
    assert_close(logs[1], logs[0])


def train_each_kind():
    models = {kind: our_model(kind, {"backend": "eager"}) for kind in KINDS}
    return {k: (seeded_fit(m, data_for(k)), m.compile_status.compiled) for k, m in models.items()}


@pytest.mark.slow
def test_models_built_in_a_spawned_worker():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.apply(train_each_kind)
    for kind, (losses, was_compiled) in results.items():
        assert was_compiled
        assert_close(losses, seeded_fit(stock_model(kind), data_for(kind)))


@pytest.mark.parametrize("options", [{}, {"backend": "aot_eager"}])
@pytest.mark.parametrize("kind", KINDS)
def test_prediction_from_several_threads(kind, options):
    stock, ours, dataset = stock_model(kind), our_model(kind, options), data_for(kind)
    parts = [dataset.select(range(start, len(dataset))) for start in range(6)] * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ours.predict, parts))
    for got, part in zip(results, parts, strict=True):
        assert_close(got, stock.predict(part))
    assert ours.compile_status.compiled == bool(options)
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_during_compilation(kind):
    interrupts = [KeyboardInterrupt()]

    def backend(graph, inputs):
        if interrupts:
            raise interrupts.pop()
        return graph

    stock, ours, dataset = stock_model(kind), our_model(kind, {"backend": backend}), data_for(kind)
    with pytest.raises(KeyboardInterrupt):
        ours.fit(dataset)
    assert ours.get_global_step() == 0
    assert_close(seeded_fit(ours, dataset), seeded_fit(stock, dataset))
    assert_same_weights(ours, stock, 1e-3)
    assert ours.compile_status.compiled


@pytest.mark.parametrize("kind", ["dmpnn", "regressor", "generic"])
def test_ctrl_c_in_an_update_waits_until_the_step_is_counted(kind):
    ours, dataset = our_model(kind, optimizer=None), data_for(kind)
    update = optimizer.fused_adam

    def interrupted(*arguments):
        if ours.get_global_step() == 1:
            signal.raise_signal(signal.SIGINT)
        update(*arguments)

    with (
        mock.patch.object(optimizer, "fused_adam", interrupted),
        mock.patch.object(fused_update, "fused_adam", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        ours.fit(dataset, deterministic=True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    stock = stock_model(kind, optimizer=None)
    stock.fit(dataset.select(range(2 * stock.batch_size)), 1, deterministic=True)
    assert ours.get_global_step() == 2
    support.assert_same_optimizer(ours, stock)
    assert_close(seeded_fit(ours, dataset), seeded_fit(stock, dataset))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_in_mid_run_neither_loses_nor_repeats_a_step(kind, when):
    stock, dataset = stock_model(kind), data_for(kind)

    def backend(graph, inputs):
        def run(*tensors):
            failing = ours.get_global_step() == 3
            results = None if failing and when == "before" else graph(*tensors)
            if failing:
                raise OSError("the kernel is gone")
            return results

        return run

    ours = our_model(kind, {"backend": backend})
    if (kind, when) == ("dmpnn", "after"):  # its graph holds the update, which cannot be redone
        with pytest.raises(OSError, match="the kernel is gone"):
            seeded_fit(ours, dataset)
        return
    with pytest.warns(CompileWarning, match="the kernel is gone"):
        assert_close(seeded_fit(ours, dataset), seeded_fit(stock, dataset))
    assert_same_weights(ours, stock, 1e-3)
    assert not ours.compile_status.compiled
