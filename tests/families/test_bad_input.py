"""Bad rows are named, and the model is left as it was."""

import deepchem as dc
import numpy as np
import pytest

from tests import support
from tests.support import (
    PATHS,
    SMILES,
    assert_close,
    assert_same_weights,
    build,
    molecules,
    on_disk,
    pair,
)

SHAPES = [
    pytest.param(lambda data: data, {"defer": False}, id="inductor", marks=pytest.mark.slow),
    pytest.param(lambda data: data, {}, id="memory"),
    pytest.param(lambda data: on_disk(data, [5, 5, len(data) - 10]), {}, id="disk"),
    pytest.param(
        lambda data: on_disk(data, [5, 5, len(data) - 10]), {"max_packed_bytes": 1}, id="streamed"
    ),
]


def assert_refused(model, data, message):
    before = support.weights_of(model)
    with pytest.raises(ValueError, match=message):
        model.fit(data, deterministic=True)
    assert support.identical(support.weights_of(model), before)
    assert model.get_global_step() == 0
    assert not model._pytorch_optimizer.state


@pytest.mark.parametrize(("store", "arguments"), SHAPES)
def test_unparsable_smiles(store, arguments):
    data, model = store(molecules([*SMILES, "C(("])), build().compile(**arguments)
    message = r"Row 14 \(id 'C\(\('\) holds the empty array.*remove the row"
    assert_refused(model, data, message)
    with pytest.raises(ValueError, match=message):
        model.predict(data)


def test_only_unparsable_smiles():
    with pytest.raises(ValueError, match=r"Row 0 \(id 'x'\) holds the empty array"):
        build().compile().predict(molecules(["x", "y"]))


@pytest.mark.parametrize("size", [0, 1024])
def test_wrong_global_features_size(size):
    model = build(global_features_size=size).compile()
    assert_refused(model, molecules(generators=("morgan",)), "global_features_size=2048")


def test_wrong_featurizer():
    data = dc.data.NumpyDataset(dc.feat.CircularFingerprint().featurize(["CC"]), np.ones((1, 1)))
    assert_refused(build().compile(), data, "DMPNNFeaturizer")
    model = build(use_default_fdim=False, atom_fdim=30).compile()
    assert_refused(model, molecules(), "atom_fdim=133, bond_fdim=14")


@pytest.mark.parametrize("field", ["node_features", "edge_features", "global_features"])
def test_nan_feature(path, field):
    data = molecules(generators=("morgan",))
    getattr(data.X[3], field).flat[1] = np.nan
    assert_refused(build(global_features_size=2048).compile(**PATHS[path]), data, "Row 3 .*feature")


@pytest.mark.parametrize("atom", [-1, 7])
def test_bond_to_a_missing_atom(path, atom):
    data = molecules()
    data.X[1].edge_index[[0, 1], [0, 1]] = atom
    assert_refused(build().compile(**PATHS[path]), data, "Row 1 .*edge_index")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("store", "arguments"), SHAPES)
def test_missing_label_that_counts(store, arguments, bad):
    data = molecules()
    data.y[13] = bad
    assert_refused(build().compile(**arguments), store(data), r"Row 13 \(id 'CC#N'\).*weight to 0")


def test_nan_weight():
    data = molecules()
    data.w[9] = np.nan
    assert_refused(build().compile(), data, "Row 9 .*NaN or infinite weight")


def test_class_out_of_range():
    data = molecules(classes=2)
    data.y[5] = 2
    assert_refused(build(mode="classification", n_classes=2).compile(), data, "Row 5 .*n_classes")


def test_label_spoiled_during_fit():
    data, model = molecules(), build().compile()
    with pytest.raises(ValueError, match=r"Row 2 \(id 'C'\)"):
        model.fit(data, callbacks=lambda *_: data.y.__setitem__(2, np.nan))
    assert all(weight.isfinite().all() for weight in support.weights_of(model))


def test_missing_label_from_a_generator():
    data, model = molecules(), build().compile()
    data.y[6] = np.nan
    with pytest.raises(ValueError, match="Row 2 of batch 1 has a NaN"):
        model.fit_generator(list(model.default_generator(data)))


@pytest.mark.parametrize("settings", [{}, {"mode": "classification", "n_tasks": 2}])
def test_missing_label_of_weight_zero_is_ignored(settings):
    data = molecules(tasks=settings.get("n_tasks", 1), classes=3)
    data.w[4, 0] = 0
    stock, ours = pair(**settings)
    wanted = support.seeded_fit(stock, data)
    data.y[4, 0] = np.nan
    with support.fast_path(ours):
        assert_close(support.seeded_fit(ours, data), wanted)
    assert_same_weights(ours, stock)
    assert np.isnan(data.y[4, 0])


@pytest.mark.filterwarnings("ignore::dc_compile.errors.CompileWarning")
@pytest.mark.parametrize("bias", [False, True], ids=["packed", "stock module"])
def test_missing_class_counts_for_nothing_where_stock_averages_the_weights(bias):
    data = molecules(["CCO", "CC"], classes=2)
    data.y[1], data.w[1] = np.nan, 0
    stock, ours = pair(mode="classification", bias=bias)
    chance = stock.predict(data)[0, int(data.y[0, 0])]
    # The mean of two losses, one of them nothing, times the mean of the weights 1 and 0.
    assert_close(ours.fit(data, 1), -np.log(chance) / 4)


@pytest.mark.filterwarnings("ignore::dc_compile.errors.CompileWarning")
def test_rows_are_named_on_the_stock_path_too():
    model = build(bias=True).compile()
    for data, message in [
        (molecules([*SMILES, "C(("]), "Row 14 .*empty array"),
        (molecules(generators=("morgan",)), "global_features_size=2048"),
    ]:
        assert_refused(model, data, message)
        with pytest.raises(ValueError, match=message):
            model.predict(data)
