"""Each family equals stock, in every configuration that it accepts, and declines the rest."""

from unittest import mock

import deepchem as dc
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import dc_compile
from dc_compile import CompileError, CompileWarning
from dc_compile.families.gcn import GcnFamily
from dc_compile.runtime.turned import Turned
from tests import support
from tests.families.forward_models import (
    BONDED,
    GRAPH_MODELS,
    MODELS,
    assert_alike,
    build,
    compiled,
    data,
    family_path,
    pair,
)
from tests.support import assert_close, assert_same_weights, seeded_fit

# Inductor takes a second for each kernel, and a deeper model only repeats them.
SHALLOW = {
    "gcn": {"graph_conv_layers": [8]},
    "gat": {"graph_attention_layers": [4]},
    "attentivefp": {"num_timesteps": 1, "graph_feat_size": 40},
    "mpnn": {"num_step_message_passing": 1, "num_layer_set2set": 1, "num_step_set2set": 1},
}
CLASSES = {"mode": "classification"}
VARIANTS = [
    *[(name, {}) for name in MODELS],
    *[(name, {"n_tasks": 3}) for name in MODELS],
    *[(name, CLASSES) for name in [*GRAPH_MODELS, "weave"]],
    *[(name, CLASSES | {"n_tasks": 2}) for name in [*GRAPH_MODELS, "weave", "cnn"]],
    *[(name, {"self_loop": name == "mpnn"}) for name in GRAPH_MODELS],
    ("gcn", {"batchnorm": True, "residual": False, "graph_conv_layers": [40, 5, 7]}),
    ("gcn", {"activation": torch.tanh}),
    ("gcn", {"activation": lambda x: x - x.mean(0) + 0.1}),
    ("gat", {"graph_attention_layers": [4, 4, 3], "alpha": 0.5}),
    ("gat", {"residual": False, "agg_modes": ["mean", "flatten"], "activation": None}),
    ("attentivefp", {"num_layers": 3, "num_timesteps": 1}),
    ("attentivefp", {"num_layers": 1}),
    ("mpnn", {"num_step_message_passing": 1, "num_layer_set2set": 1}),
    ("weave", {"n_weave": 3, "batch_normalize": False, "weight_decay_penalty": 0.1}),
    ("weave", {"n_weave": 1}),
    ("regressor", {"layer_sizes": [8, 8, 5], "residual": True, "activation_fns": "tanh"}),
    ("regressor", {"layer_sizes": [512], "residual": True}),
    ("regressor", {"weight_decay_penalty": 0.1, "batch_size": 7}),
    ("classifier", {"n_classes": 3, "activation_fns": [None], "weight_decay_penalty": 0.1}),
    ("cnn", {"dims": 2, "kernel_size": [(2, 3)], "strides": [(1, 2)], "padding": (1, 0)}),
    ("cnn", {"dims": 3, "kernel_size": [(2, 3, 4)], "pool_type": "average"}),
    ("cnn", {"layer_filters": [3, 3, 5], "residual": True, "padding": "same"}),
    ("cnn", {"activation_fns": "gelu", "strides": 2}),
]


@pytest.mark.parametrize(("name", "given"), VARIANTS)
def test_equals_stock(name, given):
    assert_alike(*pair(name, **given), data(name, **given))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name != "classifier"])
def test_under_inductor_with_no_graph_break(name):
    stock, ours = pair(name, {"fullgraph": True, "fallback": "error"}, **SHALLOW.get(name, {}))
    assert_alike(stock, ours, data(name))
    assert ours.compile_status.graphs == 2  # one to train and one to predict, for all shapes


@pytest.mark.parametrize("name", ["gcn", "regressor"])
def test_a_second_model_reuses_the_compiled_code(name):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for _ in range(2):
        count = len(graphs)
        assert_alike(*pair(name, {"backend": backend}), data(name))
    assert len(graphs) == count > 0


@pytest.mark.parametrize("name", ["regressor", "cnn", "attentivefp"])
def test_checkpoints_cross_with_adams_state(name):
    stock, ours = pair(name, optimizer=None)
    dataset = data(name)
    for model in (stock, ours):
        torch.manual_seed(1)
        seeded_fit(model, dataset, 1)
    with torch.serialization.safe_globals([nn.UninitializedParameter]):  # as stock's CNN needs
        stock.restore(model_dir=ours.model_dir)
        ours.restore(model_dir=stock.model_dir)
    assert ours._pytorch_optimizer.param_groups[0]["fused"] is None
    assert_close(seeded_fit(ours, dataset, 1), seeded_fit(stock, dataset, 1))


@pytest.mark.parametrize("name", ["gcn", "weave", "classifier"])
def test_shards_and_transformers(name):
    stock, ours = pair(name, n_tasks=2)
    dataset = data(name, n_tasks=2)
    sharded = support.on_disk(dataset, [1, 6, len(dataset) - 7])
    assert_alike(stock, ours, sharded)
    if name != "classifier":
        scaling = [dc.trans.NormalizationTransformer(transform_y=True, dataset=dataset)]
        assert_close(ours.predict(sharded, scaling), stock.predict(sharded, scaling))


@pytest.mark.parametrize("name", GRAPH_MODELS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000), kinds=st.sampled_from([1, 3, 500]))
def test_any_directed_graph(name, seed, kinds):
    random = np.random.default_rng(seed)
    atoms, bonds = random.normal(size=(kinds, 30)), random.normal(size=(kinds, 11))
    graphs = np.empty(11, object)
    for number in range(len(graphs)):
        size, edges = random.integers(1, 8), random.integers(1, 16)
        graphs[number] = dc.feat.GraphData(
            random.choice(atoms, size),
            random.integers(size, size=(2, edges)),
            random.choice(bonds, edges),
        )
    stock, ours = pair(name, **{"self_loop": False} if name == "attentivefp" else {})
    with family_path(ours):
        assert_close(ours.predict_on_batch(graphs), stock.predict_on_batch(graphs))


@pytest.mark.parametrize(
    ("name", "given"),
    [(name, {"dropout": 0.3}) for name in ("gcn", "gat", "attentivefp")]
    + [(name, {"dropouts": 0.3}) for name in ("regressor", "classifier", "cnn")],
)
def test_dropout_has_stocks_distribution(name, given):
    """One molecule, many times in a batch: sharing a mask would change the spread."""
    rows = data(name).select([3] * 1500)

    def outputs(model):
        found = []

        def loss(outputs, labels, weights):
            found.append(outputs[0].detach().reshape(len(rows), -1)[:, 0])
            return outputs[0].sum()

        torch.manual_seed(1)
        model.predict(rows.select([0, 1]))
        model.fit(rows, 1, checkpoint_interval=0, loss=loss)
        return found[0]

    stock, ours = pair(name, **given, batch_size=len(rows))
    with family_path(ours):
        got = outputs(ours)
    wanted = outputs(stock)
    assert abs(got.mean() - wanted.mean()) < 0.15 * wanted.std()
    assert 0.87 < got.std() / wanted.std() < 1.15


def test_equal_neighbourhoods_are_computed_once():
    model = compiled(build("gcn"))
    with family_path(model) as spy:
        model.predict(data("gcn", smiles=("c1ccccc1", "c1ccccc1")))
    batch = spy.call_args.args[2]
    assert (len(batch.atoms), len(batch.levels[-1].own)) == (12, 1)


def test_a_fingerprint_is_sparse_and_descriptors_are_not():
    stock, ours = pair("regressor")
    dense = dc.data.NumpyDataset(np.random.default_rng(0).random((50, 512)), np.ones((50, 1)))
    for dataset, sparse in [(data("regressor"), True), (dense, False)]:
        with family_path(ours) as spy:
            assert_close(ours.predict(dataset), stock.predict(dataset))
        assert (spy.call_args.args[2].dense is None) == sparse


@pytest.mark.parametrize("width", [9, 10])
def test_weights_that_were_turned_come_back_for_each_checkpoint(width):
    adam = dc.models.optimizers.AdamW(0.01, amsgrad=True)
    stock, ours = pair("regressor", optimizer=adam, layer_sizes=[width], weight_decay_penalty=0.01)
    address, arguments = ours.model.layers[0].weight.data_ptr(), {"checkpoint_interval": 5}
    with mock.patch.object(Turned, "turn", autospec=True, side_effect=Turned.turn) as turn:
        assert_alike(stock, ours, data("regressor"), nb_epoch=6, **arguments)
    assert turn.call_count >= 2
    support.assert_same_optimizer(ours, stock)
    weight = ours.model.layers[0].weight
    assert (weight.data_ptr(), weight.is_contiguous(), weight.grad.is_contiguous()) == (
        address,
        1,
        1,
    )
    for file in ours.get_checkpoints():
        leaves = torch.utils._pytree.tree_leaves(torch.load(file))
        assert all(leaf.is_contiguous() for leaf in leaves if torch.is_tensor(leaf))


def test_a_penalty_of_ones_own_may_flatten_the_weights():
    models = pair("regressor", optimizer=None)
    for model in models:
        weight = model.model.layers[0].weight
        model.regularization_loss = lambda weight=weight: weight.view(-1).square().mean()
    assert_alike(*models, data("regressor"), nb_epoch=4)


def test_prediction_keeps_to_a_small_batch_size_where_rows_are_large():
    model = compiled(build("cnn", batch_size=2))
    with family_path(model) as spy:
        model.predict_on_batch(np.ones((7, 6000, 3)))
    assert max(len(call.args[2].features) for call in spy.call_args_list) == 2


@pytest.mark.parametrize("name", ["gcn", "regressor", "cnn"])
def test_one_batch_of_all_rows(name):
    assert_alike(*pair(name, batch_size=None), data(name))


def test_inputs_that_only_stock_takes_show_in_the_status():
    model = compiled(build("classifier"))
    with pytest.warns(CompileWarning, match="not an array"):
        model.predict_on_generator([([torch.ones(2, 512)], None, None)])
    assert model.compile_status.family == "generic"


def test_a_missing_label_is_refused_where_the_loss_ignores_weights():
    dataset = data("cnn")
    dataset.y[1], dataset.w[1] = np.nan, 0
    with pytest.raises(ValueError, match=r"Row 1 .*ignores weights"):
        compiled(build("cnn", uncertainty=True, dropouts=0.1)).fit(dataset, deterministic=True)


def test_weave_warns_and_trains_no_convolution():
    with pytest.warns(CompileWarning, match="neither trains nor saves"):
        model = dc_compile.compile(build("weave"), fallback="error")
    before = model.model.layers[0].W_AA.clone()
    model.fit(data("weave"), 1)
    assert torch.equal(model.model.layers[0].W_AA, before)
    assert not any("W_AA" in name for name in model.model.state_dict())


@pytest.mark.filterwarnings("ignore:this CPU lacks")
@pytest.mark.parametrize("name", MODELS)
def test_bfloat16(name):
    stock, ours = pair(name, {"precision": "bfloat16"})
    results = []
    for model in (stock, ours):
        torch.manual_seed(1)
        results.append(model.predict(data(name)))
    assert results[1].dtype == np.float32
    assert (results[0] != results[1]).any()
    assert_close(results[1], results[0], 0.1)
    with family_path(ours):
        assert np.isfinite(ours.fit(data(name), 1))


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hook(model):
    model.model.model.predict.register_forward_hook(lambda module, args, output: output + 1)


def replace_layer(model):
    model.model.model.gnn.gnn_layers[0].res_connection.__class__ = Doubling


def replace_forward(model):
    head = model.model.model.predict
    head.forward = lambda x: -head.predict(x)


def change_setting(model):
    model.model.model.gnn.gnn_layers[1].graph_conv._norm = "both"


def replace_preparation(model):
    prepare = model._prepare_batch
    model._prepare_batch = lambda batch: prepare(([batch[0][0][::-1]], *batch[1:]))


EDITS = [hook, replace_layer, replace_forward, change_setting, replace_preparation]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_keeps_its_behaviour(edit):
    stock, ours = pair("gcn")
    dataset = data("gcn")
    assert_alike(stock, ours, dataset)

    def callback(model, step, **_):
        if step == 8:
            edit(model)

    with pytest.warns(CompileWarning, match="the stock module runs") as caught:
        got = seeded_fit(ours, dataset, callbacks=callback)
    assert len([each for each in caught if each.category is CompileWarning]) == 1
    assert_close(got, seeded_fit(stock, dataset, callbacks=callback), 1e-3)
    assert_close(ours.predict(dataset), stock.predict(dataset), 1e-3)
    assert ours.compile_status.family == "generic"
    with pytest.raises(CompileError):
        ours.compile(fallback="error")


def test_a_subclass_that_batches_in_its_own_way():
    class Reversing(MODELS["gcn"][0]):
        def default_generator(self, dataset, **settings):
            for (X,), (y,), w in super().default_generator(dataset, **settings):
                yield [X[::-1]], [2 * y], w

    assert_alike(*pair("gcn", cls=Reversing), data("gcn"))


def test_a_wrong_forward_is_caught_on_the_first_batch(monkeypatch):
    right = GcnFamily.forward
    monkeypatch.setattr(GcnFamily, "forward", staticmethod(lambda *a: [right(*a)[0] + 1]))
    stock, ours = pair("gcn")
    with pytest.warns(CompileWarning, match="disagreed"):
        assert_close(seeded_fit(ours, data("gcn")), seeded_fit(stock, data("gcn")))
    assert_same_weights(ours, stock)


def test_another_pooling_is_declined():
    stock, ours = pair("cnn")
    for model in (stock, ours):
        model.model.PoolLayer = lambda x, kernel_size: -functional.max_pool1d(-x, kernel_size)
    with pytest.warns(CompileWarning, match="not as DeepChem builds"):
        ours.predict(data("cnn"))


def unreadable(dataset):
    dataset.X[9] = np.array([])


def too_wide(dataset):
    dataset.X[9].node_features = np.hstack([dataset.X[9].node_features] * 2)


def without_bond_features(dataset):
    dataset.X[9].edge_features = None


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("gcn", unreadable, "the featurizer leaves"),
        ("weave", unreadable, "the featurizer leaves"),
        ("gat", too_wide, "number_atom_features=60"),
        ("mpnn", without_bond_features, "use_edges=True"),
    ],
)
def test_a_bad_row_is_named_before_the_first_step(name, spoil, message):
    dataset, model = data(name), compiled(build(name))
    spoil(dataset)
    before = support.weights_of(model)
    for call in (lambda: model.fit(dataset, deterministic=True), lambda: model.predict(dataset)):
        with pytest.raises(ValueError, match=rf"Row 9 \(id 9\).*{message}"):
            call()
    assert support.identical(support.weights_of(model), before)


def test_features_that_are_not_finite_and_lone_atoms_are_named():
    dataset = data("gcn", smiles=(*BONDED, "CC.O"))
    with pytest.raises(ValueError, match=r"Row 11 \(id 11\).*self_loop=True"):
        compiled(build("gcn", self_loop=False)).fit(dataset)
    dataset.X[6].node_features[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"Row 6 \(id 6\) has a NaN"):
        compiled(build("gcn")).predict(dataset)


@pytest.mark.parametrize("name", ["gcn", "regressor", "cnn"])
def test_an_empty_dataset(name):
    stock, ours = pair(name)
    empty = data(name).select(np.arange(0))
    assert ours.predict(empty) == stock.predict(empty) == []


@pytest.mark.parametrize(
    ("name", "given"), [("gat", {"dropout": 0.4}), ("regressor", {"dropouts": 0.5})]
)
def test_verify_switches_every_dropout_off(name, given):
    model = compiled(build(name, **given), backend="eager")
    result = dc_compile.verify(model, data(name))
    assert result.ok
    assert result.status.compiled
    assert result.status.family != "generic"


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"mode": "default"}, {"mode": "reduce-overhead"}])
@pytest.mark.parametrize("name", ["regressor", "classifier", "cnn"])
def test_on_cuda(name, options):
    """Not the graph families: the pinned DGL has no CUDA build, so stock cannot run there."""
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_alike(*pair(name, options, device=torch.device("cuda"), optimizer=None), data(name))
