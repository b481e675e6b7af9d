"""Any other TorchModel has its own module compiled."""

import io
import pickle
import random

import deepchem as dc
import numpy as np
import pytest
import torch
from torch import nn

import dc_compile
from dc_compile import CompileError, CompileMixin, CompileWarning
from tests import support
from tests.support import CPU, assert_close, assert_same_weights, seeded_fit

TorchModel = dc.models.TorchModel


class Mine(CompileMixin, TorchModel):
    pass


def mlp(cls=Mine, *, dropout=0.0, loss=None, **settings):
    torch.manual_seed(0)
    layers = [nn.Linear(6, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(dropout)]
    module = nn.Sequential(*layers, nn.Linear(16, 2))
    loss = loss or dc.models.losses.L2Loss()
    return cls(module, loss, **{"batch_size": 8, "log_frequency": 1, "device": CPU} | settings)


def table():
    random = np.random.default_rng(0)
    return dc.data.NumpyDataset(*(random.random((20, width)) for width in (6, 2, 2)))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_matches_stock_and_keeps_the_module(backend):
    stock, ours = mlp(TorchModel), mlp()
    module, attributes = ours.model, set(vars(ours.model))
    ours.compile(backend=backend)
    assert_close(seeded_fit(ours, table()), seeded_fit(stock, table()))
    assert_close(ours.predict(table()), stock.predict(table()))
    assert_same_weights(ours, stock)
    status = ours.compile_status
    assert (status.family, status.compiled, status.reasons) == ("generic", True, ())
    assert status.graphs >= 2
    assert status.compile_seconds > 0
    assert ours.model is module
    assert set(vars(module)) == attributes
    stock.restore(model_dir=ours.model_dir)
    assert support.identical(support.weights_of(stock), support.weights_of(ours))


def test_a_bare_compile_leaves_the_compiler_out_and_says_so():
    ours = mlp().compile()
    assert_close(seeded_fit(ours, table()), seeded_fit(mlp(TorchModel), table()))
    assert not ours.compile_status.compiled
    assert "left out" in str(ours.compile_status)


def test_the_first_batch_check_leaves_the_random_state_alone():
    ours, stock = mlp(dropout=0.5).compile(backend="eager"), mlp(TorchModel, dropout=0.5)
    histories = []
    for model in (ours, stock):
        torch.manual_seed(1)
        histories.append(seeded_fit(model, table()))
    assert_close(*histories)
    assert ours.compile_status.compiled


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_the_check_leaves_numpys_and_pythons_state_alone_too(draw):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) * torch.compiler.disable(lambda: torch.tensor(draw()))()

    results = []
    for options in ({"disable": True}, {"backend": "eager"}):
        torch.manual_seed(0)
        random.seed(0)
        model = Mine(Noisy(6, 2), dc.models.losses.L2Loss(), device=CPU).compile(**options)
        results.append([*seeded_fit(model, table()), random.random()])
    assert_close(*results)
    assert model.compile_status.compiled


def test_dropout_stays_on_after_validation():
    model = mlp(dropout=0.5).compile(backend="eager")
    model.fit(
        table(), callbacks=dc.models.ValidationCallback(table(), 1, [support.RMS], io.StringIO())
    )
    assert model.model[3].training


def test_missing_labels():
    data = table()
    data.w[19, 1] = 0
    wanted = seeded_fit(mlp(TorchModel), data)
    data.y[19, 1] = np.nan
    assert_close(seeded_fit(mlp().compile(), data), wanted)
    data.w[19, 1] = 1
    for stored in (data, support.on_disk(data, [10, 10])):
        model = mlp().compile()
        with pytest.raises(ValueError, match=r"Row 19 \(id 19\) has a NaN"):
            model.fit(stored, deterministic=True)
        assert support.identical(support.weights_of(model), support.weights_of(mlp()))


def test_a_loop_of_ones_own_runs_the_compiled_module():
    class Looping(TorchModel):
        def fit_generator(self, *args, **kwargs):
            return -super().fit_generator(*args, **kwargs)

    ours = dc_compile.compile(mlp(Looping), backend="aot_eager")
    assert_close(seeded_fit(ours, table()), seeded_fit(mlp(Looping), table()))
    assert ours.compile_status.compiled


def test_a_wrong_backend_is_caught():
    def doubling(graph, inputs):
        return lambda *args: [2 * output for output in graph(*args)]

    ours = mlp().compile(backend=doubling)
    with pytest.warns(CompileWarning, match="differ from those of the stock module"):
        assert_close(seeded_fit(ours, table()), seeded_fit(mlp(TorchModel), table()))
    assert not ours.compile_status.compiled
    with pytest.raises(CompileError):
        mlp().compile(backend=doubling, fallback="error").predict(table())


def test_the_models_own_error_is_not_blamed_on_the_compiler():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        mlp().compile(backend="eager").predict_on_batch(np.ones((3, 5)))


def test_double_backward_falls_back():
    def penalised(cls):
        def loss(outputs, labels, weights):
            error = (outputs[0] - labels[0]).square().mean()
            [slope] = torch.autograd.grad(error, model.model[0].weight, create_graph=True)
            return error + slope.square().sum()

        model = mlp(cls, loss=loss)
        return model

    ours, stock = penalised(Mine).compile(backend="aot_eager"), penalised(TorchModel)
    with pytest.warns(CompileWarning, match="compiler failed"):
        assert_close(seeded_fit(ours, table()), seeded_fit(stock, table()))
    assert_same_weights(ours, stock)


def test_a_module_that_dynamo_cannot_capture_says_so():
    class Opaque(nn.Linear):
        @torch.compiler.disable
        def forward(self, x):
            return super().forward(x)

    model = Mine(Opaque(6, 2), dc.models.losses.L2Loss(), device=CPU).compile(backend="eager")
    with pytest.warns(CompileWarning, match="captured no graph"):
        model.predict(table())
    assert not model.compile_status.compiled


def test_a_deepchem_model_by_name():
    def regressor(cls):
        torch.manual_seed(0)
        return cls(2, 6, layer_sizes=[8], dropouts=0.0, batch_size=8, device=CPU)

    ours = regressor(dc_compile.models.MultitaskRegressor).compile(backend="aot_eager")
    stock = regressor(dc.models.MultitaskRegressor)
    assert_close(seeded_fit(ours, table()), seeded_fit(stock, table()))
    assert_close(ours.predict_embedding(table()), stock.predict_embedding(table()))
    assert ours.compile_status.compiled


def squared_error(outputs, labels, weights):
    return (outputs[0] - labels[0]).square().mean()


def test_a_compiled_model_pickles_where_a_stock_one_does():
    model = dc_compile.compile(mlp(TorchModel, loss=squared_error), backend="eager")
    wanted = model.predict(table())
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.predict(table()) == wanted).all()
    assert copy.compile_status.compiled
    assert copy.model_dir != model.model_dir


def test_a_pickle_from_before_the_forward_families():
    model = dc_compile.compile(mlp(TorchModel, loss=squared_error))
    wanted = model.predict(table())
    for name in ("forward_family", "has_family", "needs_gradients"):
        delattr(model._compile_session, name)
    assert (pickle.loads(pickle.dumps(model)).predict(table()) == wanted).all()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear, self.calls = nn.LazyBatchNorm1d(), nn.Linear(6, 2), 0
        self.register_buffer("average", torch.zeros(6))

    def forward(self, x):
        self.calls += 1
        self.average = (self.average + x.mean(0)) / 2
        return self.linear(self.norm(x) - self.average)


def test_a_lazy_module_that_changes_itself():
    models = []
    for cls in (TorchModel, Mine):
        torch.manual_seed(0)
        models.append(cls(Stateful(), dc.models.losses.L2Loss(), batch_size=10, device=CPU))
    stock, ours = models
    assert_close(seeded_fit(ours.compile(backend="eager"), table()), seeded_fit(stock, table()))
    assert_same_weights(ours, stock)
    assert ours.model.calls == stock.model.calls == 4
    assert ours.compile_status.compiled


def test_a_hook_added_after_compiling_sees_each_row_once():
    model, rows = mlp().compile(backend="eager"), []
    model.predict(table())
    model.model[0].register_forward_hook(lambda module, args, output: rows.append(len(output)))
    with pytest.warns(CompileWarning, match="Linear has hooks"):
        model.predict(table())
    assert rows == [8, 8, 4]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("MultitaskRegressor", {"uncertainty": True}), ("MultitaskClassifier", {})],
)
def test_missing_labels_in_deepchems_own_models(name, settings):
    def history(compiled):
        torch.manual_seed(0)
        usual = {"batch_size": 8, "device": CPU, "dropouts": 1e-9}  # uncertainty refuses 0
        model = getattr(dc_compile.models, name)(2, 6, [5], **usual, **settings)
        return seeded_fit(model.compile(disable=not compiled), data)

    data = table()
    data.y[:], data.w[3, 1] = data.y.round(), 0
    wanted = history(compiled=False)
    data.y[3, 1] = np.nan
    assert_close(history(compiled=True), wanted)
    data.w[3, 1] = 1
    with pytest.raises(ValueError, match="Row 3"):
        history(compiled=True)
