"""The contract: each TorchModel that stock can run does the same after `compile()`."""

import copy
import re
import shutil
import socket
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers

import dc_compile.models
from dc_compile.errors import CompileWarning
from tests.support import assert_close

from .zoo import UNRUNNABLE, ZOO, seed_all, stock_classes

ONE_BATCH, TWO_BATCHES = 4, 7  # rows; the second batch is short
# What `compile()` warns of, whatever its options.
CAVEATS = {"WeaveModel": "neither trains nor saves"}
# Why the backend does not run although it was asked for. It must run for every other model.
FALLBACKS = {
    "InfoGraphModel-pretraining": "does not call model.model",
    "LSTMGenerator": "Dynamo captured no graph",
    "NormalizingFlowModel": "fit has a loop of its own",
    "Smiles2VecModel": "Dynamo captured no graph",
}
# The generic path is traced for these in the quick set too.
ONE_FOR_EACH_LOOP = {"ModularTorchModel", "PINNModel", "SeqToSeqModel", "TextCNNModel", "WGANModel"}
# Dynamo takes seconds for each shape of these, so they get one batch.
SLOW_TO_TRACE = {
    "CGCNNModel", "GroverModel", "GroverModel-pretraining", "InceptionV3Model", "InfoMax3DModular",
    "InfoMax3DModular-pretraining", "LCNNModel", "MobileNetV2Model", "OneFormer", "PagtnModel",
    "SE3TransformerModel", "TFNModel", "UNetModel",
}  # fmt: skip


class CountingBackend:
    """The eager backend, with a count of the calls of its code."""

    def __init__(self):
        self.runs = 0

    def __call__(self, graph, example_inputs):
        def run(*inputs):
            self.runs += 1
            return graph(*inputs)

        return run


def weights_of(model):
    """With those of components that are outside `model.model`."""
    parts = {"model": model.model, **getattr(model, "components", {})}
    return {
        f"{part}.{name}": tensor.clone()
        for part, module in parts.items()
        if isinstance(module, torch.nn.Module)
        for name, tensor in module.state_dict().items()
        if not torch.nn.parameter.is_lazy(tensor)
    }


def train_and_predict(entry, model, data):
    """All that a user sees of that, by name."""
    seed_all(1)
    seen = {"losses": entry.fit(model, copy.deepcopy(data)), **weights_of(model)}
    if entry.predict:
        seed_all(2)
        outputs = entry.predict(model, copy.deepcopy(data))
        outputs = outputs if isinstance(outputs, list) else [outputs]
        seen |= {f"output {number}": output for number, output in enumerate(outputs)}
    return seen | {"steps": getattr(model, "_global_step", 0)}  # some loops count none


def resume(entry, model, data, folder):
    # A stock CNN saves a lazy layer that it never uses, which torch refuses to load by default.
    with torch.serialization.safe_globals([torch.nn.UninitializedParameter]):
        model.restore(model_dir=str(folder))
    return train_and_predict(entry, model, data)


def used_stock_model(entry, data, seed=0):
    """Trained once, since a GAN's state has another shape before that."""
    model = entry.build(seed=seed)
    entry.fit(model, copy.deepcopy(data))
    return model


def assert_alike(got, wanted, when):
    assert list(got) == list(wanted)
    assert got["steps"] == wanted["steps"]
    for name in wanted:
        try:
            assert_close(got[name], wanted[name])
        except AssertionError as error:
            error.add_note(f"in {name}, {when}")
            raise


@pytest.fixture(scope="module")
def stock(request, tmp_path_factory):
    """What the stock class does in each part of the test."""
    entry, folder = ZOO[request.param], tmp_path_factory.mktemp("stock")
    data = entry.data(ONE_BATCH if entry.name in SLOW_TO_TRACE else TWO_BATCHES)
    used_stock_model(entry, data, seed=5).save_checkpoint(model_dir=str(folder / "other"))
    model = entry.build()
    untrained = weights_of(model)
    first = train_and_predict(entry, model, data)
    assert any(not torch.equal(first[name], untrained[name]) for name in untrained)
    model.save_checkpoint(model_dir=str(folder / "own"))
    yield SimpleNamespace(
        entry=entry,
        data=data,
        checkpoint=folder / "other",
        first=first,
        resumed=resume(entry, model, data, folder / "other"),
        handed_on=resume(entry, used_stock_model(entry, data, seed=6), data, folder / "own"),
    )
    shutil.rmtree(folder)  # the largest checkpoints take hundreds of megabytes


def cases():
    for name, entry in ZOO.items():
        yield name, "bare"
        quick = entry.family != "generic" or name in ONE_FOR_EACH_LOOP
        yield pytest.param(name, "backend", marks=[] if quick else [pytest.mark.slow])


@pytest.mark.parametrize(("stock", "variant"), list(cases()), indirect=["stock"], scope="module")
def test_compiled_model_does_as_stock(stock, variant):
    entry, data, backend = stock.entry, stock.data, CountingBackend()
    caveat = CAVEATS.get(entry.name)
    fallback = FALLBACKS.get(entry.name) if variant == "backend" else None
    torch.compiler.reset()  # libraries' functions are shared, and so is their limit of recompiles

    with warnings.catch_warnings(record=True) as caught:
        for expected in filter(None, [caveat, fallback]):
            warnings.filterwarnings("always", f".*{expected}", CompileWarning)
        model = entry.build(getattr(dc_compile.models, entry.stock_class.__name__))
        model.compile(backend=backend) if variant == "backend" else model.compile()
        assert not model.compile_status.compiled

        assert_alike(train_and_predict(entry, model, data), stock.first, "from the start")
        model.save_checkpoint()
        backend.runs = 0  # `compiled` is about code that is still in use
        resumed = resume(entry, model, data, stock.checkpoint)
        assert_alike(resumed, stock.resumed, "after restoring stock's checkpoint")
    heir = used_stock_model(entry, data, seed=6)
    handed_on = resume(entry, heir, data, model.model_dir)
    assert_alike(handed_on, stock.handed_on, "after stock restored our checkpoint")

    status = model.compile_status
    warned = [str(each.message) for each in caught if each.category is CompileWarning]
    assert len(warned) == bool(caveat) + bool(fallback), warned
    assert status.family == entry.family
    assert status.compiled == (backend.runs > 0)
    if variant == "bare":
        assert status.graphs == 0
        assert status.deferred or status.reasons
    elif fallback:
        assert not status.compiled
        assert any(re.search(fallback, reason) for reason in status.reasons), status
    else:
        assert status.compiled, status
        assert status.graphs > 0
        assert not status.deferred


def test_every_class_is_in_the_zoo():
    covered = {entry.stock_class.__name__ for entry in (ZOO | UNRUNNABLE).values()}
    assert covered == set(stock_classes())


@pytest.mark.parametrize("name", UNRUNNABLE)
def test_stock_cannot_run(name, tmp_path):
    entry = UNRUNNABLE[name]
    with (
        mock.patch.multiple(
            transformers.utils.hub, _is_offline_mode=True, TRANSFORMERS_CACHE=str(tmp_path)
        ),
        mock.patch.object(socket, "getaddrinfo", side_effect=pytest.fail.Exception("went online")),
        pytest.raises(entry.obstacle.error, match=entry.obstacle.message),
    ):
        entry.fit(entry.build(), entry.data(ONE_BATCH))
