"""The packed DMPNN gives stock's numbers."""

import deepchem as dc
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

from dc_compile import CompileError, CompileWarning
from tests import support
from tests.support import (
    assert_close,
    assert_predicts_alike,
    assert_same_gradients,
    assert_trains_alike,
    build,
    fast_path,
    molecules,
    pair,
)

ACTIVATIONS = ["relu", "leakyrelu", "prelu", "tanh", "selu", "elu"]


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "linear"])
def test_each_activation(activation):
    encoder = "relu" if activation == "linear" else activation
    stock, ours = pair(enc_activation=encoder, ffn_activation=activation)
    assert_trains_alike(stock, ours, molecules())
    assert_predicts_alike(stock, ours, molecules())


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("weight_shape", ["tasks", "column", "flat"])
def test_tasks_classes_and_sample_weights(tasks, classes, weight_shape):
    data = molecules(tasks=tasks, classes=classes, weighted=True)
    w = {"tasks": data.w, "column": data.w[:, :1], "flat": data.w[:, 0]}[weight_shape]
    data = dc.data.NumpyDataset(data.X, data.y[:, 0] if tasks == w.ndim == 1 else data.y, w)
    mode = "classification" if classes else "regression"
    stock, ours = pair(mode=mode, n_tasks=tasks, n_classes=classes)
    assert_trains_alike(stock, ours, data)
    assert_predicts_alike(stock, ours, data)
    assert ours.compile_status.reasons == ()


@pytest.mark.slow
def test_inductor_on_a_model_with_every_option():
    data = molecules(tasks=2, classes=3, weighted=True, generators=("morgan",))
    stock, ours = pair(
        "inductor",
        mode="classification",
        n_tasks=2,
        global_features_size=2048,
        depth=5,
        enc_activation="prelu",
        ffn_activation="selu",
        aggregation="norm",
        optimizer=dc.models.optimizers.AdamW(weight_decay=0.1, amsgrad=True),
    )
    assert_trains_alike(stock, ours, data)
    assert_predicts_alike(stock, ours, data)


@st.composite
def random_smiles(draw):
    """Any graph of carbon, nitrogen and sulfur that valence allows: rings, hubs and fragments."""
    elements = draw(st.lists(st.sampled_from([(6, 4), (7, 3), (16, 6)]), min_size=1, max_size=9))
    molecule = Chem.RWMol()
    free = []
    for number, valence in elements:
        molecule.AddAtom(Chem.Atom(number))
        free.append(valence)
    atom = st.integers(0, len(free) - 1)
    for a, b in draw(st.lists(st.tuples(atom, atom), max_size=16)):
        if a != b and free[a] and free[b] and not molecule.GetBondBetweenAtoms(a, b):
            molecule.AddBond(a, b, Chem.BondType.SINGLE)
            free[a] -= 1
            free[b] -= 1
    Chem.SanitizeMol(molecule)
    return Chem.MolToSmiles(molecule)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    smiles=st.lists(random_smiles(), min_size=1, max_size=7),
    tasks=st.integers(1, 3),
    classes=st.sampled_from([0, 2, 4]),
    shape=st.fixed_dictionaries(
        {
            "enc_hidden": st.integers(1, 40),
            "ffn_hidden": st.integers(1, 20),
            "depth": st.integers(2, 7),
            "ffn_layers": st.integers(1, 4),
            "enc_activation": st.sampled_from(ACTIVATIONS),
            "ffn_activation": st.sampled_from([*ACTIVATIONS, "linear"]),
            "aggregation": st.sampled_from(["mean", "sum", "norm"]),
            "aggregation_norm": st.sampled_from([3, 100, 0.5]),
            "ffn_dropout_at_input_no_act": st.booleans(),
        }
    ),
)
def test_random_molecules_and_hyperparameters(smiles, tasks, classes, shape):
    data = molecules(smiles, tasks=tasks, classes=classes, weighted=True)
    mode = "classification" if classes else "regression"
    stock, ours = pair(mode=mode, n_tasks=tasks, n_classes=classes, batch_size=8, **shape)
    assert_predicts_alike(stock, ours, data)
    wanted = stock.fit(data, 1, checkpoint_interval=0, deterministic=True)
    with fast_path(ours):
        assert_close(ours.fit(data, 1, checkpoint_interval=0, deterministic=True), wanted)
    assert_same_gradients(ours, stock)


@pytest.mark.parametrize(
    "smiles",
    [
        ["[Na+].[Cl-]", "O", "[H][H]", "FS(F)(F)(F)(F)F", "CC"],
        ["C", "O", "[Na+].[Cl-]", "N"],
        ["CCO"],
        ["C"],
    ],
    ids=["odd", "no bond", "one", "one atom"],
)
def test_odd_molecules(path, smiles):
    stock, ours = pair(path)
    assert_predicts_alike(stock, ours, molecules(smiles))
    assert_trains_alike(stock, ours, molecules(smiles))


def test_empty_dataset(path):
    empty = molecules().select([])
    stock, ours = pair(path)
    assert ours.fit(empty) == stock.fit(empty) == 0
    assert ours.predict(empty) == stock.predict(empty) == []
    assert ours.get_global_step() == 0


def test_features_of_ones_own():
    random = np.random.default_rng(0)
    data = molecules()
    for row, graph in enumerate(data.X):
        data.X[row] = dc.feat.GraphData(
            random.normal(size=(graph.num_nodes, 5)).astype(np.float32),
            graph.edge_index,
            random.integers(2, size=(graph.num_edges, 3)),
            global_features=random.normal(size=2),
        )
    stock, ours = pair(use_default_fdim=False, atom_fdim=5, bond_fdim=3, global_features_size=2)
    assert_trains_alike(stock, ours, data)
    assert_predicts_alike(stock, ours, data)


def test_an_atom_of_very_high_degree():
    leaves = np.arange(1, 61)
    edges = np.stack([np.zeros_like(leaves), leaves, leaves, np.zeros_like(leaves)], 1)
    data = molecules()
    atom, bond = data.X[0].node_features, data.X[0].edge_features
    data.X[2] = dc.feat.GraphData(
        atom[np.arange(61) % 3],
        edges.reshape(-1, 2).T,
        bond[[0] * 120],
        global_features=np.empty(0),
    )
    stock, ours = pair(depth=4)
    assert_predicts_alike(stock, ours, data)
    assert_trains_alike(stock, ours, data)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("at_input", [False, True])
def test_dropout_has_stocks_distribution(layers, at_input):
    """Masks differ from stock's, so compare the mean and the spread of many noisy losses."""
    data = dc.data.NumpyDataset(support.graphs(["C1CCCCC1"] * 4), np.zeros((4, 1)))
    models = pair(
        enc_dropout_p=0.5,
        ffn_dropout_p=0.3,
        ffn_layers=layers,
        ffn_dropout_at_input_no_act=at_input,
        ffn_activation="tanh",
        aggregation="sum",
        learning_rate=0.0,
        log_frequency=1,
    )
    stock, ours = (np.array(support.seeded_fit(model, data, 400)[1:-1]) for model in models)
    assert abs(ours.mean() - stock.mean()) < 4 * stock.std() * np.sqrt(2 / 400)
    assert ours.std() == pytest.approx(stock.std(), rel=0.25)
    assert_predicts_alike(*models, data)


def test_dropout_of_everything_matches_stock():
    stock, ours = pair(enc_dropout_p=1.0, ffn_dropout_p=1.0)
    assert_trains_alike(stock, ours, molecules())


@pytest.mark.slow
def test_dropout_under_inductor_is_random_and_seeded():
    def losses(seed):
        model = build(enc_dropout_p=0.3, ffn_dropout_p=0.3, learning_rate=0.0, log_frequency=1)
        torch.manual_seed(seed)
        with fast_path(model.compile(defer=False)):
            return support.seeded_fit(model, molecules().select([3]), 6)[1:-1]

    first = losses(1)
    assert len(set(first)) == 6
    assert losses(1) == first != losses(2)


def test_bias_warns_and_runs_stock():
    with pytest.warns(CompileWarning, match="bias=True") as caught:
        stock, ours = pair(bias=True)
        assert support.seeded_fit(ours, molecules()) == support.seeded_fit(stock, molecules())
        assert (ours.predict(molecules()) == stock.predict(molecules())).all()
    assert [w.filename for w in caught if w.category is CompileWarning] == [support.__file__]
    assert ours.compile_status.family == "generic"
    assert "bias=True" in ours.compile_status.reasons[0]
    with pytest.raises(CompileError, match="bias=True"):
        build(bias=True).compile(fallback="error")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"depth": 1}, "depth=2 or more"),
        ({"aggregation": "max"}, "'mean', 'sum' or 'norm'"),
        ({"enc_activation": "gelu"}, "enc_activation"),
    ],
)
def test_models_that_stock_cannot_run_are_refused(setting, message):
    with pytest.raises(ValueError, match=message):
        build(**setting).compile()


def test_a_hook_keeps_working():
    model, seen = build().compile(), []
    model.model.encoder.W_o.register_forward_hook(lambda *_: seen.append(1))
    with pytest.warns(CompileWarning, match="Linear has hooks"):
        model.predict(molecules())
    assert len(seen) == 4


def test_a_changed_deepchem_is_noticed(monkeypatch):
    encoder = dc.models.torch_models.layers.DMPNNEncoderLayer
    readout = encoder._readout
    monkeypatch.setattr(encoder, "_readout", lambda *args: 3 * readout(*args))
    stock, ours = pair()
    with pytest.warns(CompileWarning, match="disagreed with the stock module"):
        assert support.seeded_fit(ours, molecules()) == support.seeded_fit(stock, molecules())
    assert support.identical(support.weights_of(ours), support.weights_of(stock))


def test_graphs_that_only_stock_can_take_go_to_stock():
    data = molecules()
    graph = data.X[0]
    data.X[0] = dc.feat.GraphData(
        graph.node_features,
        graph.edge_index[:, :3],
        graph.edge_features[:3],
        global_features=np.empty(0),
    )
    stock, ours = pair()
    with pytest.warns(CompileWarning, match="both directions"):
        assert_close(ours.predict(data), stock.predict(data))
    assert support.seeded_fit(ours, data) == support.seeded_fit(stock, data)


@pytest.mark.slow
def test_converges_on_freesolv():
    from dc_compile import load_freesolv

    train, test = dc.splits.RandomSplitter().train_test_split(load_freesolv(), seed=0)
    model = build(enc_hidden=300, ffn_hidden=300, batch_size=64).compile(defer=False)
    with fast_path(model):
        support.seeded_fit(model, train, 100)
    rmse = model.evaluate(test, [support.RMS])["rms_score"]
    assert test.y.std() > 3
    assert rmse < 1.7
