"""The public face: arguments, status, copies."""

import copy
import gc
import inspect
import os

import pytest
import torch

import dc_compile
from dc_compile import CompileError, CompileMixin, CompileWarning
from dc_compile.compiler import backends
from tests import support
from tests.support import StockModel, assert_trains_alike, build, molecules, pair, seeded_fit


def test_import_is_light_and_changes_nothing():
    code = (
        "import os, sys; before = dict(os.environ); import dc_compile;"
        "print({'torch', 'deepchem', 'numpy'} & set(sys.modules), dict(os.environ) == before)"
    )
    assert support.run_python(code) == "set() True"


def test_every_public_name_exists():
    assert all(getattr(dc_compile, name) for name in dc_compile.__all__)


def test_signature():
    parameters = list(inspect.signature(CompileMixin.compile).parameters.values())[1:]
    assert [(p.name, p.default) for p in parameters] == [
        ("fullgraph", False), ("dynamic", None), ("backend", None), ("mode", None),
        ("options", None), ("disable", False), ("defer", "auto"), ("precision", "float32"),
        ("fallback", "warn"), ("distributed", False), ("max_packed_bytes", None),
    ]  # fmt: skip


def test_models_by_name():
    assert issubclass(dc_compile.models.DMPNNModel, StockModel)
    assert dc_compile.models.DMPNNModel is dc_compile.models.DMPNNModel
    assert {"TorchModel", "GCNModel", "MultitaskClassifier"} <= set(dir(dc_compile.models))
    with pytest.raises(AttributeError, match=r"available.*DMPNNModel"):
        _ = dc_compile.models.DMPNN


def test_the_mixin_must_come_first():
    with pytest.raises(TypeError, match="must come before"):
        type("Wrong", (StockModel, CompileMixin), {})


def test_compiling_an_existing_model():
    stock, ours = build(StockModel), build(StockModel)
    module = ours.model
    assert dc_compile.compile(ours, backend="eager") is ours
    assert_trains_alike(stock, ours, molecules())
    assert ours.model is module
    assert not hasattr(stock, "compile_status")
    with pytest.raises(TypeError, match="TorchModel"):
        dc_compile.compile(module)


def test_status_through_a_models_life():
    model = build()
    assert model.compile_status.family is None
    assert "stock" in str(model.compile_status)
    assert model.compile() is model
    assert "deferred" in str(model.compile_status)
    model.compile(backend="aot_eager")
    status = model.compile_status
    assert (status.family, status.compiled, status.graphs) == ("dmpnn", False, 0)
    model.predict(molecules())
    assert str(model.compile_status).startswith("family:   dmpnn\ncompiled: yes, 1 graph in")
    assert model.uncompile().compile_status == dc_compile.CompileStatus()


@pytest.mark.parametrize("undo", [lambda m: m.uncompile(), lambda m: m.compile(disable=True)])
def test_back_to_stock(undo):
    stock, ours = pair()
    assert seeded_fit(undo(ours), molecules()) == seeded_fit(stock, molecules())
    assert support.identical(support.weights_of(ours), support.weights_of(stock))


def test_compiling_twice():
    stock, ours = pair("dynamo")
    assert_trains_alike(stock, ours, molecules())
    assert_trains_alike(stock, ours.compile(backend="aot_eager", fullgraph=True), molecules())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"mode": "fastest"}, ValueError, "'default', .*'max-autotune'"),
        ({"backend": "fast"}, ValueError, "'aot_eager', .*'inductor'"),
        ({"backend": "relu_accuracy_error_TESTING_ONLY"}, ValueError, "not valid"),
        ({"backend": lambda graph: graph}, ValueError, "example_inputs"),
        ({"backend": lambda graph, inputs: graph, "mode": "lite"}, ValueError, "mode"),
        ({"options": {"max_autotun": True}}, ValueError, "'max_autotune'"),
        ({"options": {"max_autotune": "yes"}}, ValueError, "should be bool"),
        ({"options": "fast"}, ValueError, "dict"),
        ({"fullgraph": "max-autotune"}, ValueError, "False, True"),
        ({"dynamic": 1}, ValueError, "None, False, True"),
        ({"defer": "later"}, ValueError, "'auto', False, True"),
        ({"precision": "half"}, ValueError, "'bfloat16'"),
        ({"fallback": "ignore"}, ValueError, "'warn', 'error'"),
        ({"max_packed_bytes": 0}, ValueError, "1 or more"),
        ({"backend": "tvm"}, CompileError, "pip install apache-tvm"),
        ({"backend": "openxla"}, CompileError, "pip install torch_xla"),
        ({"distributed": True}, CompileError, "torchrun"),
    ],
)
def test_refused_arguments_leave_the_model_as_it_was(arguments, error, message):
    stock, ours = pair()
    with pytest.raises(error, match=message):
        ours.compile(**arguments)
    with pytest.raises(error, match=message):
        dc_compile.compile(stock, **arguments)
    assert type(stock) is StockModel
    assert_trains_alike(stock, ours, molecules(), 1)


def test_without_a_cxx_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "/nowhere/g++")
    stock, ours = build(StockModel), build()
    for arguments in ({"mode": "max-autotune"}, {"defer": False}, {"fallback": "error"}):
        with pytest.raises(CompileError, match=r"/nowhere/g\+\+.*Install g\+\+.*CXX"):
            ours.compile(**arguments)
    assert seeded_fit(ours, molecules()) == seeded_fit(stock, molecules())
    with pytest.warns(CompileWarning, match="runs packed") as caught:
        ours.compile()
    assert len(caught) == 1
    assert_trains_alike(stock, ours, molecules())
    assert not ours.compile_status.deferred


def test_cuda_without_triton(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    model = build()
    model.device = torch.device("cuda")
    with pytest.raises(CompileError, match="pip install triton"):
        model.compile()
    model.device = support.CPU
    assert model.fit(molecules(), 1) > 0


def test_deepcopy(path):
    stock, ours = pair(path)
    assert_trains_alike(stock, ours, molecules())
    before = support.weights_of(ours)
    twin = copy.deepcopy(ours)
    twin.restore()
    with support.fast_path(twin):
        seeded_fit(twin, molecules())
    assert support.identical(support.weights_of(ours), before)
    after, directory = support.weights_of(twin), twin.model_dir
    del twin
    gc.collect()
    assert not os.path.exists(directory)
    ours.restore()
    assert_trains_alike(stock, ours, molecules())
    assert support.identical(support.weights_of(ours), after)


def test_a_copy_shares_a_directory_that_the_user_chose(tmp_path):
    assert copy.deepcopy(build(model_dir=str(tmp_path)).compile()).model_dir == str(tmp_path)


def test_a_shallow_copy_has_its_own_status():
    model = build().compile(backend="eager")
    copy.copy(model).predict(molecules())
    assert not model.compile_status.compiled


def test_the_status_follows_a_fallback():
    model = build().compile(backend="eager")
    model.predict(molecules())
    with model.model.register_forward_hook(lambda *_: None), pytest.warns(CompileWarning):
        model.predict(molecules())
    assert (model.compile_status.family, model.compile_status.compiled) == ("generic", False)
    model.predict(molecules())
    assert (model.compile_status.family, model.compile_status.compiled) == ("dmpnn", True)
