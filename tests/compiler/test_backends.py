"""Backends, modes, and how many graphs they need."""

import numpy as np
import pytest
import torch

from dc_compile import CompileError, CompileWarning
from dc_compile.compiler import ahead_of_time, backends, native, programs
from tests import support
from tests.support import assert_predicts_alike, assert_trains_alike, build, molecules, pair

ELSEWHERE = {"inductor", "tvm", "openxla", "openxla_eval", "onnxrt"}


class Recording:
    def __init__(self):
        self.graphs, self.keywords = [], []

    def __call__(self, graph, inputs, **keywords):
        self.graphs.append(graph)
        self.keywords.append(keywords)
        return graph.forward


@pytest.mark.slow
@pytest.mark.parametrize("backend", sorted(set(backends.backend_names()) - ELSEWHERE))
def test_every_backend(backend):
    stock, ours = pair({"backend": backend})
    assert_trains_alike(stock, ours, molecules())
    assert_predicts_alike(stock, ours, molecules())


@pytest.mark.slow
@pytest.mark.parametrize("mode", backends.mode_settings())
def test_every_mode(mode):
    stock, ours = pair({"mode": mode})
    assert_trains_alike(stock, ours, molecules())
    assert_predicts_alike(stock, ours, molecules())


@pytest.mark.slow
def test_options_alone_reach_inductor_and_leave_it_unchanged():
    from torch._inductor import config

    seen, before = [], config.codegen_config()
    stock, ours = pair({"options": {"post_grad_custom_post_pass": seen.append}})
    assert_trains_alike(stock, ours, molecules())
    assert len(seen) == 1
    assert config.codegen_config() == before


def test_options_override_the_mode():
    model = build().compile(mode="max-autotune", options={"max-autotune": False})
    settings = backends.inductor_settings(model._compile_session.options)
    assert (settings["max_autotune"], settings["coordinate_descent_tuning"]) == (False, True)


def test_a_callable_gets_the_whole_step_as_one_graph():
    backend = Recording()
    stock, ours = pair({"backend": backend, "mode": "lite", "options": {"mine": 1}})
    assert_trains_alike(stock, ours, molecules())
    assert backend.keywords == [{"mode": "lite", "options": {"mine": 1}}]
    assert all(name in backend.graphs[0].code for name in ("embedding_bag", "sqrt", "copy_"))


def test_no_molecule_needs_a_new_graph():
    backend = Recording()
    stock, ours = pair({"backend": backend})
    batches = [np.roll(["C", "CCO", "c1ccccc1", "CC"], shift) for shift in range(4)]
    for smiles in [["C"], *batches, ["O"] * 4, ["CC"], ["C" * 300], support.SMILES[:13]]:
        assert_trains_alike(stock, ours, molecules(smiles), 1)
        assert_predicts_alike(stock, ours, molecules(smiles))
    assert len(backend.graphs) == ours.compile_status.graphs == 2


def test_buckets():
    backend = Recording()
    stock, ours = pair({"backend": backend, "dynamic": False})
    assert_trains_alike(stock, ours, molecules(), 4)
    assert_predicts_alike(stock, ours, molecules())
    assert len(backend.graphs) <= 4
    assert not any("SymInt" in graph.code for graph in backend.graphs)


@pytest.mark.slow
def test_buckets_under_inductor():
    stock, ours = pair({"defer": False, "dynamic": False})
    assert_trains_alike(stock, ours, molecules(support.SMILES[:6]))


def test_a_second_model_of_the_same_shape_compiles_nothing():
    backend = Recording()
    for settings in [{}, {"seed": 1}, {"learning_rate": 0.01, "batch_size": 5, "depth": 4}]:
        assert_trains_alike(*pair({"backend": backend}, **settings), molecules())
    assert len(backend.graphs) == 1


@pytest.mark.slow
def test_thirty_shapes_all_compile():
    backend = Recording()
    for width in range(2, 32):
        assert_predicts_alike(*pair({"backend": backend}, enc_hidden=width), molecules(["CCO"]))
    assert len(backend.graphs) == 30


def failing(graph, inputs):
    raise RuntimeError("out of ideas")


def wrong(graph, inputs):
    return lambda *args: [output + 1 for output in graph(*args)]


@pytest.mark.parametrize(("backend", "message"), [(failing, "out of ideas"), (wrong, "differ")])
def test_a_failing_backend_costs_only_speed(backend, message):
    stock, ours = pair({"backend": backend})
    with pytest.warns(CompileWarning, match=message):
        got = support.seeded_fit(ours, molecules())
    support.assert_close(got, support.seeded_fit(stock, molecules()))
    support.assert_same_optimizer(ours, stock)
    support.assert_close(ours.predict(molecules()), stock.predict(molecules()))
    assert not ours.compile_status.compiled

    strict = build().compile(backend=backend, fallback="error")
    with pytest.raises(CompileError, match=message):
        strict.fit(molecules())
    assert support.identical(support.weights_of(strict), support.weights_of(build()))


@pytest.mark.slow
def test_inductor_without_the_native_kernels(monkeypatch):
    monkeypatch.setattr(native, "is_available", lambda: False)
    assert_trains_alike(
        *pair("inductor"), molecules([*support.SMILES, "C", "O", "N"]), deterministic=True
    )


@pytest.mark.slow
def test_inductor_with_onednn(monkeypatch):
    monkeypatch.setattr(native, "is_available", lambda: False)
    monkeypatch.setattr("dc_compile.compiler.hardware.onednn_is_faster", lambda: True)
    assert_predicts_alike(*pair("inductor", enc_hidden=300), molecules())


@pytest.mark.slow
def test_a_warm_cache_builds_nothing_and_gives_the_same_bits(monkeypatch):
    def train():
        _, model = pair("inductor")
        with support.fast_path(model):
            support.seeded_fit(model, molecules())
        return support.weights_of(model)

    first = train()
    monkeypatch.setattr(programs, "_programs", {})
    monkeypatch.setattr(ahead_of_time, "_build", None)
    assert support.identical(train(), first)


@pytest.mark.slow
def test_compiling_leaves_the_random_state_alone():
    _, model = pair("inductor", ffn_hidden=7)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with support.fast_path(model):
        model.predict(molecules())
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()
