import os

import numpy as np
import pytest
import torch

from dc_compile import CompileWarning, verify
from dc_compile.kernels.activations import Activation
from tests import support
from tests.runtime import test_generic as generic
from tests.support import StockModel, build, molecules


def test_agrees_and_leaves_everything_as_it_was():
    model = build(enc_dropout_p=0.2).compile(backend="eager", defer=True)
    model.fit(molecules(), 1)

    def state():
        moments = [t.clone() for s in model._pytorch_optimizer.state.values() for t in s.values()]
        tensors = [*support.weights_of(model), *moments, torch.get_rng_state()]
        facts = model.get_global_step(), model.compile_status, model.model.encoder.dropout.p
        return tensors, (*facts, np.random.get_state()[1].tolist(), os.listdir(model.model_dir))

    before = state()
    result = verify(model, support.on_disk(molecules(), [5, 9]))
    assert (result.ok, result.steps, result.status.compiled) == (True, 3, True)
    assert 0 < result.gradients < 1e-5
    assert "agrees with stock" in str(result)
    assert support.identical(state()[0], before[0])
    assert state()[1] == before[1]


@pytest.mark.slow
def test_a_stock_model_is_compared_under_inductor():
    model = build(StockModel)
    result = verify(model, molecules())
    assert result.ok
    assert result.status.compiled
    assert type(model) is StockModel


def test_a_wrong_gradient_is_found(monkeypatch):
    monkeypatch.setattr(Activation, "backward", lambda self, grad, *_: grad)
    result = verify(build().compile(backend=lambda graph, inputs: graph), molecules())
    assert not result.ok
    assert result.outputs < result.tolerance < result.gradients
    assert "DIFFERS" in str(result)


def test_generic_model_with_missing_labels():
    data = generic.table()
    data.y[1, 0], data.w[1, 0] = np.nan, 0
    assert verify(generic.mlp(dropout=0.5).compile(backend="aot_eager"), data).ok
    assert np.isnan(data.y[1, 0])


def test_empty_dataset():
    with pytest.raises(ValueError, match="empty"):
        verify(build(), molecules().select([]))


@pytest.mark.slow
def test_dropout_in_the_forwards_own_code():
    class Noisy(torch.nn.Linear):
        def forward(self, x):
            return super().forward(torch.nn.functional.dropout(x, 0.3, self.training))

    model = generic.Mine(Noisy(6, 2), generic.squared_error, batch_size=10, device=support.CPU)
    result = verify(model, generic.table())
    assert result.ok
    assert result.status.compiled


def test_without_a_cxx_compiler_the_packed_path_is_compared(monkeypatch):
    monkeypatch.setenv("CXX", "/nowhere/g++")
    with pytest.warns(CompileWarning, match="runs packed"):
        result = verify(build(), molecules())
    assert result.ok
    assert "uncompiled dmpnn" in str(result)
