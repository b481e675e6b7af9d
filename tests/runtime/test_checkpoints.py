"""Checkpoints cross between compiled and stock models, in both directions."""

import pytest
import torch

from tests import support
from tests.support import (
    PATHS,
    StockModel,
    assert_same_optimizer,
    assert_same_weights,
    assert_trains_alike,
    build,
    molecules,
    pair,
    seeded_fit,
)


@pytest.fixture(params=["compiled", "stock"])
def writer(request, path):
    stock, ours = pair(path, seed=5, learning_rate=0.003)
    model = ours if request.param == "compiled" else stock
    seeded_fit(model, molecules())
    return model


@pytest.mark.parametrize("strict", [True, False])
def test_restore(writer, path, strict):
    stock, ours = pair(path)
    assert_trains_alike(stock, ours, molecules(), 1)
    for model in (stock, ours):
        model.restore(model_dir=writer.model_dir, strict=strict)
        assert support.identical(support.weights_of(model), support.weights_of(writer))
        assert_same_optimizer(model, writer)
        assert model.get_global_step() == 8
    assert_trains_alike(stock, ours, molecules())
    assert_same_optimizer(ours, stock)


def test_load_from_pretrained(writer, path):
    stock, ours = pair(path)
    assert_trains_alike(stock, ours, molecules(), 1)
    for model in (stock, ours):
        model.load_from_pretrained(build(StockModel), model_dir=writer.model_dir)
        assert_same_weights(model, writer)
    assert_trains_alike(stock, ours, molecules())


def test_restore_inside_fit(path):
    stock, ours = pair(path)
    for model in (stock, ours):
        seeded_fit(model, molecules())
        seeded_fit(model, molecules(), checkpoint_interval=0)
    assert_trains_alike(stock, ours, molecules(), restore=True)
    assert ours.get_global_step() == 16


def test_the_file_is_stocks(path):
    def outline(value):
        if isinstance(value, dict):
            return {key: outline(item) for key, item in value.items()}
        if torch.is_tensor(value):
            return (
                type(value),
                value.shape,
                value.dtype,
                value.untyped_storage().size(),
                vars(value),
            )
        return value

    files = []
    for model in (build(StockModel), build().compile(**PATHS[path])):
        seeded_fit(model, molecules())
        files.append(outline(torch.load(model.get_checkpoints()[0])))
    assert files[0] == files[1]
