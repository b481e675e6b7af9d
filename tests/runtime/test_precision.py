import numpy as np
import pytest
import torch
from deepchem.models import optimizers

from dc_compile import CompileWarning
from dc_compile.compiler import hardware
from dc_compile.kernels import scaling
from tests import support
from tests.runtime import test_generic as generic
from tests.runtime.test_fit import absolute_error
from tests.support import assert_close, build, fast_path, molecules, pair, seeded_fit


@pytest.fixture(autouse=True)
def capable_hardware(monkeypatch):
    monkeypatch.setattr(hardware, "speeds_up", lambda *_: True)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("route", ["packed", "dynamo"])
def test_close_to_float32_but_not_equal(route, precision):
    stock, ours = pair(support.PATHS[route] | {"precision": precision}, log_frequency=1)
    with fast_path(ours):
        assert_close(seeded_fit(ours, molecules()), seeded_fit(stock, molecules()), 0.02)
    got, wanted = ours.predict(molecules()), stock.predict(molecules())
    assert 1e-6 < np.abs(got - wanted).max() < 0.02
    assert got.dtype == np.float32
    assert {weight.dtype for weight in support.weights_of(ours)} == {torch.float32}


@pytest.mark.slow
def test_bfloat16_under_inductor():
    stock, ours = pair({"defer": False, "precision": "bfloat16"}, log_frequency=1)
    with fast_path(ours):
        assert_close(seeded_fit(ours, molecules()), seeded_fit(stock, molecules()), 0.02)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_generic_path(precision):
    got = seeded_fit(generic.mlp().compile(precision=precision), generic.table())
    wanted = seeded_fit(generic.mlp(), generic.table())
    assert_close(got, wanted, 0.05)
    assert got != wanted


def test_warns_where_the_hardware_is_slower(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(hardware, "cpu_flags", lambda: ["avx2"])
    with pytest.warns(CompileWarning, match="float32.* will be faster"):
        build().compile(precision="bfloat16")
    monkeypatch.setattr(hardware, "cpu_flags", lambda: ["amx_bf16"])
    assert build().compile(precision="bfloat16").compile_status.reasons == ()


def test_the_scale_halves_on_overflow_and_doubles_after_a_calm():
    state = torch.tensor([8.0, scaling.GROWTH_INTERVAL - 2, 0])
    seen = []
    for value in (16, 16, np.inf, np.nan, 16):
        [_, grad], finite = scaling.unscale([torch.ones(1), torch.tensor(value)], state)
        seen.append((float(grad) if finite else None, *state.tolist()))
    assert seen == [
        (2, 8, scaling.GROWTH_INTERVAL - 1, 0),
        (2, 16, 0, 0),
        (None, 8, 0, 1),
        (None, 4, 0, 2),
        (4, 4, 1, 2),
    ]


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [({}, {}), ({"optimizer": optimizers.RMSProp()}, {}), ({}, {"loss": absolute_error})],
    ids=["fused", "other optimizer", "custom loss"],
)
def test_steps_that_overflow_are_skipped(settings, arguments):
    """So what remains equals a shorter run, Adam's bias correction included."""
    data = molecules().select([3])
    stock, ours = pair({"precision": "float16"}, **settings)
    ours._compile_session.scaler = torch.tensor([2.0**22, 0, 0])
    with fast_path(ours):
        seeded_fit(ours, data, 12, **arguments)
    skipped = 22 - int(ours._compile_session.scaler[scaling.SCALE].log2())
    assert 3 < skipped < 11
    seeded_fit(stock, data, 12 - skipped, **arguments)
    assert {int(state["step"]) for state in ours._pytorch_optimizer.state.values()} == {
        12 - skipped
    }
    assert_close(ours.predict(data), stock.predict(data), 0.01)
