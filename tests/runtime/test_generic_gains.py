"""What the generic path does without a compiler, and when it must not."""

import random
import threading
from unittest import mock

import deepchem as dc
import numpy as np
import pytest
import torch
from deepchem.models import optimizers
from torch import nn
from torch.utils.checkpoint import checkpoint

import dc_compile
from dc_compile import CompileWarning
from dc_compile.runtime import ahead
from dc_compile.runtime.module_trainer import ModuleTrainer
from tests import support
from tests.runtime.test_generic import Mine, TorchModel, mlp, table
from tests.support import CPU, assert_close, assert_same_weights, seeded_fit

L2 = dc.models.losses.L2Loss


@pytest.mark.parametrize(
    ("optimizer", "kernel"),
    [
        (optimizers.Adam(0.01, weight_decay=0.1), "_fused_adam_"),
        (optimizers.Adam(optimizers.ExponentialDecay(0.01, 0.5, 2)), "_fused_adam_"),
        (optimizers.AdamW(0.01, amsgrad=True), "_fused_adamw_"),
    ],
)
def test_the_update_is_fused_and_equals_stocks(optimizer, kernel):
    stock, ours = mlp(TorchModel, optimizer=optimizer), mlp(optimizer=optimizer).compile()
    for frozen in (True, False):  # so that the parameters' step counts differ
        for model in (stock, ours):
            model.model[0].requires_grad_(not frozen)
        with mock.patch.object(torch, kernel, wraps=getattr(torch, kernel)) as fused:
            got = seeded_fit(ours, table())
        assert fused.call_count == 6
        assert_close(got, seeded_fit(stock, table()))
    assert_same_weights(ours, stock)
    support.assert_same_optimizer(ours, stock)


def with_gaps(model):
    layer = model.model[4]
    layer.weight = nn.Parameter(layer.weight.detach().repeat(1, 2)[:, ::2])


def hooked(model):
    model._ensure_built()
    model._pytorch_optimizer.register_step_pre_hook(
        lambda *_: nn.utils.clip_grad_value_(model.model.parameters(), 1e-4)
    )


@pytest.mark.parametrize("edit", [with_gaps, hooked])
def test_an_update_that_the_kernel_would_get_wrong_is_stocks(edit):
    stock, ours = mlp(TorchModel), mlp().compile()
    for model in (stock, ours):
        edit(model)
    assert seeded_fit(ours, table()) == seeded_fit(stock, table())


def test_large_dropout_gets_quick_masks_of_the_same_distribution():
    seen = []

    def loss(outputs, labels, weights):
        seen.append(outputs[0].detach())
        return outputs[0].sum()

    module = nn.Sequential(nn.Dropout(0.25), nn.PReLU())
    ones = dc.data.NumpyDataset(np.ones((300, 300)))
    model = Mine(module, loss, batch_size=300, device=CPU).compile()
    with mock.patch.object(nn.functional, "dropout", wraps=nn.functional.dropout) as torchs:
        model.fit(ones, 2)
        assert not torchs.called
        module[0].register_forward_hook(lambda *_: None)
        model.fit(ones, 1)
        assert torchs.called
    assert_close(seen[0].unique(), np.array([0, 4 / 3]))
    assert abs((seen[0] == 0).float().mean() - 0.25) < 0.01
    assert abs(((seen[0] == 0) & (seen[1] == 0)).float().mean() - 0.25**2) < 0.01
    assert "_compiled_call_impl" not in vars(module[0])


def test_a_checkpointed_block_draws_the_same_masks_in_the_backward():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.drop = nn.Parameter(torch.ones(300)), nn.Dropout()

        def forward(self, x):
            self.output = checkpoint(self.drop, x * self.scale, use_reentrant=True)
            return self.output

    model = Mine(Block(), lambda outputs, *_: outputs[0].sum(), batch_size=300, device=CPU)
    model.compile().fit(dc.data.NumpyDataset(np.ones((300, 300))), 1)
    assert_close(model.model.scale.grad, model.model.output.sum(0))


def forces(energies, x):
    return torch.autograd.grad(energies.sum(), x, create_graph=True)[0]


class Plain(nn.Linear):
    def forward(self, x):
        self.seen = super().forward(x)
        return self.seen


class Forces(nn.Linear):
    def forward(self, x):
        return forces(super().forward(x.requires_grad_()).square(), x)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * self.sign()

    def sign(self):
        return 1 if torch.is_grad_enabled() else -1


class Hidden(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.steps = [lambda x: x.requires_grad_(), forces]

    def forward(self, x):
        return self.steps[1](super().forward(self.steps[0](x)).square(), x)


@pytest.mark.parametrize("module", [Plain, Forces, Branching, Hidden])
def test_prediction_keeps_gradients_only_where_they_are_needed(module):
    layer = module(6, 2)
    wanted = TorchModel(layer, L2(), device=CPU, batch_size=8).predict(table())
    got = Mine(layer, L2(), device=CPU, batch_size=8).compile().predict(table())
    assert (got == wanted).all()
    if module is Plain:
        assert not layer.seen.requires_grad


def test_a_hook_and_a_generator_still_get_gradients_in_prediction():
    model, seen = mlp().compile(), []

    def batches():
        for batch in model.default_generator(table()):
            seen.append(torch.is_grad_enabled())
            yield batch

    model.predict_on_generator(batches())
    model.model[0].register_forward_hook(lambda m, args, output: seen.append(output.requires_grad))
    model.predict(table())
    assert seen == [True] * 6


@pytest.fixture
def threads(monkeypatch):
    """The names of the threads that prepare batches, on a machine with a core to spare."""
    monkeypatch.setattr(ahead, "WORTHWHILE_SECONDS", 0)
    monkeypatch.setattr(ahead, "has_spare_core", lambda device: True)
    names, prepared = [], ModuleTrainer._prepared

    def spy(trainer, batch):
        names.append(threading.current_thread().name.partition("_")[0])
        return prepared(trainer, batch)

    monkeypatch.setattr(ModuleTrainer, "_prepared", spy)
    return names


@pytest.mark.parametrize("shards", [None, [7, 13]])
def test_batches_are_prepared_ahead_in_stocks_order(threads, shards):
    dataset, histories = support.on_disk(table(), shards) if shards else table(), []
    for model in (mlp(dropout=0.3).compile(), mlp(TorchModel, dropout=0.3)):
        torch.manual_seed(1)
        histories.append([*seeded_fit(model, dataset, 3), float(torch.rand(()))])
    assert threads == ["MainThread"] * 2 + ["dc"] * 7
    assert_close(*histories)
    assert histories[0][-2:] == histories[1][-2:]


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_nothing_is_ahead_of_a_step_that_draws_random_numbers(threads, draw):
    def loss(outputs, labels, weights):
        return (outputs[0] - labels[0]).square().mean() * draw()

    histories = []
    for model in (mlp(loss=loss).compile(), mlp(TorchModel, loss=loss)):
        random.seed(0)
        histories.append(seeded_fit(model, table(), 3))
    assert set(threads) == {"MainThread"}
    assert_close(*histories)


def test_a_failed_step_gives_back_the_order_that_was_drawn_early(threads):
    def run(cls):
        def loss(outputs, labels, weights):
            return outputs[0].sum() * (1 / (model.get_global_step() - 5))

        model = mlp(cls, loss=loss)
        with pytest.raises(ZeroDivisionError):
            seeded_fit(model.compile() if cls is Mine else model, table(), 3)
        return np.random.random()

    assert run(Mine) == run(TorchModel)
    assert "dc" in threads


def test_a_users_generator_is_never_advanced_early(threads):
    model, steps = mlp().compile(), []

    def batches():
        for batch in model.default_generator(table(), epochs=2):
            steps.append(model.get_global_step())
            yield batch

    model.fit_generator(batches())
    model.fit(table(), callbacks=lambda *_, **__: None)
    assert steps == list(range(6))
    assert set(threads) == {"MainThread"}


def test_a_loop_that_never_reaches_ours_is_reported():
    class Own(Mine):
        def fit_generator(self, *args, **kwargs):
            return 7.0

    with pytest.warns(CompileWarning, match="without calling super"):
        model = mlp(Own).compile(backend="eager")
    assert model.fit(table()) == 7
    assert not model.compile_status.compiled


def test_a_users_loop_keeps_the_optimizers_own_step():
    class Looping(TorchModel):
        def fit_generator(self, *args, **kwargs):
            return super().fit_generator(*args, **kwargs)

    assert seeded_fit(dc_compile.compile(mlp(Looping)), table()) == seeded_fit(
        mlp(Looping), table()
    )
