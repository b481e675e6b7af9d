"""`fit` and its relatives behave as stock's do."""

import io
from functools import partial

import deepchem as dc
import numpy as np
import pytest
import torch
from deepchem.models import optimizers

from dc_compile import CompileMixin, CompileWarning
from tests import support
from tests.support import (
    RMS,
    StockModel,
    assert_close,
    assert_same_optimizer,
    assert_same_weights,
    assert_trains_alike,
    build,
    fast_path,
    molecules,
    on_disk,
    pair,
    seeded_fit,
)


def absolute_error(outputs, labels, weights):
    return ((outputs[0] - labels[0]).abs() * weights[0]).sum()


@pytest.mark.parametrize("batch_size", [1, 4, 64])
def test_history_weights_and_optimizer_state(path, batch_size):
    stock, ours = pair(path, batch_size=batch_size, log_frequency=3)
    assert_trains_alike(stock, ours, molecules(weighted=True))
    assert_trains_alike(stock, ours, molecules(), deterministic=True)
    assert_same_optimizer(ours, stock)
    assert ours.compile_status.reasons == ()


@pytest.mark.parametrize("budget", [None, 1])
@pytest.mark.parametrize("sizes", [[14], [5, 0, 1, 2, 6], [4, 8, 2, 0], [1] * 14])
def test_sharded_dataset(sizes, budget):
    stock, ours = pair({"max_packed_bytes": budget}, log_frequency=1)
    data = on_disk(molecules(weighted=True), sizes)
    assert_trains_alike(stock, ours, data, 3)
    support.assert_predicts_alike(stock, ours, data)
    assert any("streamed" in reason for reason in ours.compile_status.reasons) == bool(budget)


def test_dataset_larger_than_a_chunk():
    data = molecules().select(np.arange(2100) % 14)
    stock, ours = pair(batch_size=100, log_frequency=1)
    assert_trains_alike(stock, ours, data, 1)
    support.assert_predicts_alike(stock, ours, data)


def test_dataset_that_batches_in_its_own_way():
    class Backwards(dc.data.NumpyDataset):
        def iterbatches(self, *args, **kwargs):
            return reversed(list(super().iterbatches(*args, **kwargs)))

    data = molecules()
    data = Backwards(data.X, data.y, data.w)
    stock, ours = pair(log_frequency=1)
    assert_trains_alike(stock, ours, data)
    support.assert_predicts_alike(stock, ours, data)


def test_fit_on_batch(path):
    stock, ours = pair(path)
    data = molecules().select(range(4))
    wanted = [stock.fit_on_batch(data.X, data.y, data.w) for _ in range(3)]
    with fast_path(ours):
        assert_close([ours.fit_on_batch(data.X, data.y, data.w) for _ in range(3)], wanted)
    assert len(ours.get_checkpoints()) == len(stock.get_checkpoints())


def halve_features(batches):
    for inputs, labels, weights in batches:
        for graph in inputs:
            graph.f_ini_atoms_bonds = graph.f_ini_atoms_bonds / 2
        yield inputs, labels, weights


def advanced(batches):
    next(batches)
    return batches


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("wrap", [iter, list, halve_features, advanced])
def test_fit_generator(path, wrap, padded):
    stock, ours = pair(path)

    def fit(model):
        batches = model.default_generator(molecules(), epochs=2, pad_batches=padded)
        return model.fit_generator(wrap(batches))

    with fast_path(ours):
        assert_close(fit(ours), fit(stock))
    assert_same_weights(ours, stock)


def test_a_generator_is_never_advanced_early():
    model, steps = build().compile(), []

    def batches():
        for batch in model.default_generator(molecules()):
            steps.append(model.get_global_step())
            yield batch

    model.fit_generator(batches())
    assert steps == [0, 1, 2, 3]


def test_callbacks_see_what_they_see_in_stock(path):
    def watch(model, step):
        weight = model.model.encoder.W_o.weight
        count = model._pytorch_optimizer.state[weight]["step"]
        norms = [float(tensor.detach().norm()) for tensor in (weight, weight.grad, count)]
        seen.append([step, *norms, len(model.get_checkpoints()), np.random.random()])

    views = []
    for model in pair(path):
        views.append(seen := [])
        seeded_fit(model, molecules(), callbacks=[watch], checkpoint_interval=3)
    assert model.compile_status.compiled == (path == "inductor")
    for got, wanted in zip(np.transpose(views[1]), np.transpose(views[0]), strict=True):
        assert_close(got, wanted)


def freeze(model, step):
    model.model.encoder.W_i.weight.requires_grad = step not in (2, 3)


def change_rate(model, step):
    model._pytorch_optimizer.param_groups[0].update(lr=0.001 * step, weight_decay=0.1 * (step > 4))


def go_back(model, step):
    if step == 3 and not model.get_checkpoints():
        model.save_checkpoint()
    elif step == 5 and not hasattr(model, "went_back"):
        model.went_back = True
        model.restore()


def replace_weights(model, step):
    for parameter in model.model.parameters():
        parameter.data = parameter.data * 0.9


def deepen(model, step):
    model.model.encoder.depth = 2 + step // 3


@pytest.mark.parametrize("callback", [freeze, change_rate, go_back, replace_weights, deepen])
def test_callbacks_that_change_the_model(callback):
    stock, ours = pair(log_frequency=1)
    assert_trains_alike(stock, ours, molecules(), callbacks=callback)
    assert_same_optimizer(ours, stock)


def test_a_hook_added_in_mid_run_loses_no_step():
    def hook(model, step):
        if step == 2:
            model.model.ffn.register_forward_hook(lambda module, args, output: 2 * output)

    stock, ours = pair(log_frequency=1)
    with pytest.warns(CompileWarning, match="hooks"):
        got = seeded_fit(ours, molecules(), callbacks=hook)
    assert_close(got, seeded_fit(stock, molecules(), callbacks=hook))
    assert_same_optimizer(ours, stock)


def test_dropout_stays_on_after_validation():
    data = molecules().select([3])
    model = build(enc_dropout_p=0.5, learning_rate=0.0, log_frequency=1).compile()
    report = io.StringIO()
    with fast_path(model):
        validate = dc.models.ValidationCallback(data, 1, [RMS], report)
        losses = seeded_fit(model, data, 5, callbacks=validate)[1:-1]
    assert len(set(losses)) == 5
    assert len({line.split()[-1] for line in report.getvalue().splitlines()}) == 1
    assert model.model.encoder.dropout.training


@pytest.mark.parametrize("staircase", [False, True])
@pytest.mark.filterwarnings("error:Detected call of `lr_scheduler")
def test_exponential_decay(path, staircase):
    rate = optimizers.ExponentialDecay(0.01, 0.5, 3, staircase)
    stock, ours = pair(path, learning_rate=rate)
    assert_trains_alike(stock, ours, molecules(), 3)
    assert_same_optimizer(ours, stock)
    assert ours._pytorch_optimizer.param_groups[0]["lr"] == pytest.approx(0.01 / 16)
    assert ours.compile_status.graphs == (path == "inductor")


@pytest.mark.parametrize("route", ["packed", "dynamo"])
@pytest.mark.parametrize(
    ("optimizer", "fused"),
    [
        (optimizers.Adam(0.01, 0.8, 0.9, 1e-4, weight_decay=0.1), True),
        (optimizers.AdamW(0.01, 0.3), True),
        (optimizers.AdamW(0.01, 0.3, beta2=0.5, amsgrad=True), True),
        (optimizers.RMSProp(momentum=0.5, epsilon=1e-4), False),
        (optimizers.AdaGrad(), False),
        (optimizers.GradientDescent(0.1), False),
    ],
)
def test_optimizers(route, optimizer, fused):
    stock, ours = pair(route, optimizer=optimizer)
    assert_trains_alike(stock, ours, molecules())
    assert_same_optimizer(ours, stock)
    assert bool(ours.compile_status.reasons) != fused


@pytest.mark.parametrize(
    "route", ["packed", "dynamo", "buckets", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_custom_loss(route):
    stock, ours = pair(route)
    assert_trains_alike(stock, ours, molecules(weighted=True), loss=absolute_error)
    if route != "buckets":
        assert ours.compile_status.graphs == (0 if route == "packed" else 2)


def test_variables_and_frozen_parameters():
    stock, ours = pair()
    for model in (stock, ours):
        model.model.encoder.W_h.weight.requires_grad = False
        seeded_fit(model, molecules(), variables=list(model.model.ffn.parameters()))
    assert_same_weights(ours, stock)
    support.assert_same_gradients(ours, stock)
    assert_trains_alike(stock, ours, molecules())
    assert torch.equal(ours.model.encoder.W_h.weight, build().model.encoder.W_h.weight)


def test_regularization_and_gradient_hooks():
    stock, ours = pair()
    for model in (stock, ours):
        weight = model.model.encoder.W_i.weight
        model.regularization_loss = lambda weight=weight: weight.square().sum() / 10
        model.model.encoder.W_o.weight.register_hook(lambda grad: -grad)
    assert_trains_alike(stock, ours, molecules())


def test_labels_of_an_unusual_shape_go_to_stocks_loss():
    stock, ours = pair(n_tasks=2)
    with pytest.warns(UserWarning, match="target size"):
        assert_trains_alike(stock, ours, molecules())


def test_a_dataset_edited_in_place_is_seen():
    stock, ours = pair()
    data = molecules()
    assert_trains_alike(stock, ours, data)
    data.X[3].node_features[:, -1] += 1
    data.y[:] += 1
    assert_trains_alike(stock, ours, data)
    support.assert_predicts_alike(stock, ours, data)


def test_an_interrupted_fit_can_go_on():
    def interrupt(model, step):
        if step == 3:
            raise KeyboardInterrupt

    stock, ours = pair()
    for model in (stock, ours):
        with pytest.raises(KeyboardInterrupt):
            seeded_fit(model, molecules(), callbacks=interrupt)
    assert_trains_alike(stock, ours, molecules())


def test_a_subclass_keeps_its_own_batching():
    class Halved(StockModel):
        def default_generator(self, *args, **kwargs):
            return halve_features(super().default_generator(*args, **kwargs))

    class Compiled(CompileMixin, Halved):
        pass

    assert_trains_alike(build(Halved), build(Compiled).compile(), molecules())


def test_a_subclass_keeps_its_own_loop():
    class Looping(StockModel):
        def fit_generator(self, *args, **kwargs):
            return -super().fit_generator(*args, **kwargs)

    class Compiled(CompileMixin, Looping):
        pass

    with pytest.warns(CompileWarning, match="fit_generator is overridden"):
        got = seeded_fit(build(Compiled).compile(), molecules())
    assert got == seeded_fit(build(Looping), molecules())


@pytest.mark.parametrize("change", [freeze, change_rate, go_back, replace_weights, deepen])
def test_a_generator_that_changes_the_model(change):
    def batches(model, gradients):
        for step, batch in enumerate(model.default_generator(molecules(), epochs=2), 1):
            change(model, step)
            yield batch
            gradients.append(model.model.encoder.W_o.weight.grad.clone())

    stock, ours = pair()
    got, wanted = [], []
    with fast_path(ours):
        ours.fit_generator(batches(ours, got))
    stock.fit_generator(batches(stock, wanted))
    assert_close(torch.stack(got), torch.stack(wanted))
    assert_same_weights(ours, stock)
    assert_same_optimizer(ours, stock)


def reweigh(data, model, step):
    data.w[step % 14], data.y[:] = 0.01, data.y + 1


def swap_graphs(data, model, step):
    if step == 4:
        data.X[:] = data.X[::-1].copy()
        data.X[3].node_features[:, -1] += 1


def reshuffle(data, model, step):
    if step == 4:
        data.shuffle_each_shard()


def grow_batches(data, model, step):
    model.batch_size = 5


@pytest.mark.parametrize("edit", [reweigh, swap_graphs, reshuffle, grow_batches])
def test_a_callback_that_changes_the_data(edit):
    histories = []
    for model in pair(log_frequency=1):
        data = on_disk(molecules(), [8, 6]) if edit in (reshuffle, grow_batches) else molecules()
        histories.append(seeded_fit(model, data, 3, callbacks=partial(edit, data)))
    assert model.compile_status.reasons == ()
    assert_close(histories[1], histories[0])
