"""What DeepChem's development build adds: a `compile()`, a callback argument, and Lightning."""

import deepchem as dc
import pytest

import dc_compile
import dc_compile.models
from tests.support import assert_close, assert_same_weights, on_disk

from .zoo import ZOO, seed_all

pytestmark = pytest.mark.skipif(
    not hasattr(dc.models.TorchModel, "compile"), reason="needs DeepChem's development build"
)


@pytest.fixture(params=["DMPNNModel", "GCNModel", "TextCNNModel"])
def entry(request):
    return ZOO[request.param]


def ours(entry):
    return entry.build(getattr(dc_compile.models, entry.name))


@pytest.mark.parametrize("mixed_in", ["by its class", "in place"])
def test_our_compile_wins(entry, mixed_in):
    model = ours(entry) if mixed_in == "by its class" else dc_compile.compile(entry.build())
    module = model.model
    assert model.compile() is model
    assert model.model is module  # DeepChem's own wraps it, which renames the weights
    assert model.compile_status.family == entry.family


def test_positional_arguments_mean_the_same(entry):
    stock, model, data = entry.build(), ours(entry), entry.data(8)
    model.compile(False, None, "inductor", "default")
    assert not model.compile_status.deferred
    model.compile(False, True, "eager")
    assert_close(model.predict(data), stock.predict(data))
    assert model.compile_status.compiled


@pytest.mark.parametrize("backend", [None, "eager"])
def test_callbacks_get_the_loss_if_they_take_it(entry, backend):
    def calls_during_fit(model):
        losses, steps = [], []
        callbacks = [
            lambda model, step, iteration_loss: losses.append(iteration_loss),
            lambda model, step: steps.append(step),
        ]
        seed_all(1)
        model.fit(entry.data(8), nb_epoch=2, callbacks=callbacks)
        return [loss.item() for loss in losses], steps

    losses, steps = calls_during_fit(ours(entry).compile(backend=backend))
    wanted_losses, wanted_steps = calls_during_fit(entry.build())
    assert steps == wanted_steps == [1, 2, 3, 4]
    assert_close(losses, wanted_losses)


@pytest.mark.parametrize("backend", [None, "eager"])
def test_lightning_trains_and_predicts_as_with_stock(entry, backend, tmp_path):
    from deepchem.models.lightning.trainer import LightningTorchModel

    def trained_predictions(model):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = LightningTorchModel(model, 4, str(tmp_path), accelerator="cpu", **quiet)
        seed_all(1)
        trainer.fit(data, nb_epoch=2, checkpoint_interval=0, num_workers=0)
        return trainer.predict(data)

    stock, model = entry.build(), ours(entry).compile(backend=backend)
    data = on_disk(entry.data(8), [8])  # the only kind of dataset that it takes
    untrained = stock.predict(data)
    assert_close(model.predict(data), untrained)
    predictions = trained_predictions(model)
    assert_close(predictions, trained_predictions(stock))
    assert_same_weights(model, stock)
    assert abs(predictions - untrained).max() > 1e-3
    assert_close(model.predict(data), predictions)  # our path sees what Lightning has trained
