"""`explain` and `profile` leave their target, and the process, as they were."""

import copy
import io
import os
from functools import partial

import deepchem as dc
import pytest
import torch
from torch import nn

import dc_compile
from dc_compile.runtime.randomness import random_state
from tests import support
from tests.families import forward_models
from tests.runtime.test_daily_work import data_for, our_model, stock_model
from tests.support import CPU, identical, weights_of


@pytest.fixture(params=[dc_compile.explain, partial(dc_compile.profile, rounds=1)], ids=["e", "p"])
def look(request):
    return partial(request.param, backend="eager")


@pytest.mark.parametrize("kind", ["dmpnn", "regressor", "generic"])
def test_a_compiled_model(look, kind):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    penalty = {"weight_decay_penalty": 0.1} if kind == "regressor" else {}
    model, data = our_model(kind, {"backend": backend}, optimizer=None, **penalty), data_for(kind)
    model.fit(data, 2)
    weights, grads = weights_of(model), [copy.copy(p.grad) for p in model.model.parameters()]
    before = copy.deepcopy(model._pytorch_optimizer.state_dict()["state"]), copy.deepcopy(grads)
    status, state, files = model.compile_status, random_state(CPU), os.listdir(model.model_dir)
    count, step, backward = len(graphs), model.get_global_step(), torch.autograd.backward

    look(model, data)
    assert identical(weights_of(model), weights)
    after = (
        model._pytorch_optimizer.state_dict()["state"],
        [p.grad for p in model.model.parameters()],
    )
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert (model.compile_status, random_state(CPU)) == (status, state)
    assert (model.get_global_step(), os.listdir(model.model_dir)) == (step, files)
    assert torch.autograd.backward is backward
    model.fit(data, 1)
    assert len(graphs) == count
    assert model.compile_status.compiled


def test_a_copys_penalty_is_on_its_own_weights():
    model = forward_models.build("regressor", weight_decay_penalty=0.1)
    twin = dc_compile.tools.twins.twin(model, None)
    twin.regularization_loss().backward()
    assert twin.model.layers[0].weight.grad is not None
    assert model.model.layers[0].weight.grad is None


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: lambda x: m(x.mul_(2)), lambda m: m.forward]
)
def test_a_module_however_it_is_reached(look, wrap):
    module, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout()), torch.randn(5, 3)
    before, state = copy.deepcopy([*module.state_dict().values(), x]), random_state(CPU)
    look(wrap(module), x)
    assert identical([*module.state_dict().values(), x], before)
    assert all(parameter.grad is None for parameter in module.parameters())
    assert random_state(CPU) == state


def test_a_forward_that_writes_to_its_weights(look):
    module = nn.Embedding(10, 8, max_norm=0.1)
    before = module.weight.detach().clone()
    look(module, torch.arange(10), backward=False)
    assert torch.equal(module.weight, before)


def test_a_validation_callback_keeps_the_users_best_checkpoint(tmp_path):
    data = data_for("generic")
    best = dc.models.ValidationCallback(data, 1, [support.RMS], io.StringIO(), str(tmp_path))
    dc_compile.profile(stock_model("generic"), data, rounds=1, callbacks=[best])
    assert (list(tmp_path.iterdir()), best._best_score) == ([], None)


def test_mistakes_are_named(look):
    model, data = stock_model("generic"), data_for("generic")
    for arguments, keywords, error, message in [
        ((model, data.X), {}, TypeError, "NumpyDataset"),
        ((model, data.select([])), {}, ValueError, "empty"),
        ((model, data), {"batches": 0}, ValueError, "batches=0"),
        ((model, data), {"mood": "fast"}, TypeError, "mood is not an argument"),
        ((model, data), {"mode": "fast"}, ValueError, "max-autotune"),
        ((model.model, data), {}, TypeError, "example inputs"),
        (("model", data.X), {}, TypeError, "neither"),
        ((torch.argmax, torch.ones(2)), {}, ValueError, "backward=False"),
    ]:
        with pytest.raises(error, match=message):
            look(*arguments, **keywords)
