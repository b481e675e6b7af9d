from concurrent.futures import ThreadPoolExecutor

import deepchem as dc
import numpy as np
import pytest

from tests.support import (
    RMS,
    assert_close,
    assert_predicts_alike,
    fast_path,
    molecules,
    on_disk,
    pair,
    seeded_fit,
)

CALLS = {
    "predict_on_batch": lambda model, data: model.predict_on_batch(data.X),
    "list of graphs": lambda model, data: model.predict_on_batch(list(data.X)),
    "generator": lambda model, data: model.predict_on_generator(model.default_generator(data, 2)),
    "batches": lambda model, data: model.predict_on_generator(list(model.default_generator(data))),
    "padded": lambda model, data: model.predict_on_generator(
        model.default_generator(data, pad_batches=True)
    ),
    "evaluate": lambda model, data: model.evaluate(data, [RMS])["rms_score"],
    "evaluate_generator": lambda model, data: model.evaluate_generator(
        model.default_generator(data), [RMS]
    )["rms_score"],
}


@pytest.mark.parametrize("call", CALLS)
def test_each_way_to_predict(path, call):
    stock, ours = pair(path)
    with fast_path(ours):
        assert_close(CALLS[call](ours, molecules()), CALLS[call](stock, molecules()))
    assert not ours.model.training


def test_predictions_follow_training(path):
    stock, ours = pair(path, learning_rate=0.01)
    before = ours.predict(molecules())
    for model in (stock, ours):
        seeded_fit(model, molecules())
    assert_predicts_alike(stock, ours, molecules())
    assert not np.allclose(before, ours.predict(molecules()))


def test_transformers():
    class Centre(dc.trans.Transformer):
        def untransform(self, z):
            return z - z.mean()  # depends on the batch

    data = molecules(tasks=2)
    scaling = dc.trans.NormalizationTransformer(transform_y=True, dataset=data)
    stock, ours = pair(n_tasks=2)
    assert_predicts_alike(stock, ours, data, [scaling])
    assert_predicts_alike(stock, ours, on_disk(data, [5, 9]), [scaling, Centre(transform_y=True)])


def test_scaling_several_tasks_gives_one_row_a_molecule_at_batch_size_one():
    """NormalizationTransformer turns stock's batch of 1 by 2 into 2 by 2."""
    data = molecules(tasks=2)
    scaling = dc.trans.NormalizationTransformer(transform_y=True, dataset=data)
    stock, ours = pair(n_tasks=2, batch_size=1)
    for rows in (data, data.select([0])):
        wanted = stock.predict(rows) * scaling.y_stds + scaling.y_means
        assert_close(ours.predict(rows, [scaling]), wanted)


def test_several_threads(path):
    stock, ours = pair(path)
    parts = [molecules().select(range(size)) for size in range(1, 13)]
    with fast_path(ours), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ours.predict, parts))
    for part, result in zip(parts, results, strict=True):
        assert_close(result, stock.predict(part))


def test_outputs_that_dmpnn_lacks_raise_as_in_stock():
    _, ours = pair()
    with pytest.raises(ValueError, match="cannot compute uncertainties"):
        ours.predict_uncertainty(molecules())
    with pytest.raises(ValueError, match="no other output_types"):
        ours.predict_embedding(molecules())
