import json
import pstats
from dataclasses import replace

import pytest
import torch
from torch import nn

import dc_compile
from dc_compile.options import CompileOptions
from dc_compile.runtime import phases
from dc_compile.tools.advice import advise
from tests.contract.zoo import ZOO
from tests.runtime.test_daily_work import KINDS, data_for, our_model, stock_model
from tests.support import CPU
from tests.tools.test_explain import series

STEP = {"batch preparation", "forward", "backward", "optimizer"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_phases_of_fit(kind):
    model = stock_model(kind, optimizer=None)
    result = dc_compile.profile(model, data_for(kind), rounds=1, callbacks=lambda m, step: None)
    stock, ours = result.arms.values()
    around = {"callbacks", "checkpoints", "other"}
    fused = {"batch preparation", "fused step", "optimizer"}
    assert set(stock.phases) == STEP | around
    assert set(ours.phases) == (fused if kind == "dmpnn" else STEP) | around
    for arm in (stock, ours):
        assert sum(arm.phases.values()) == pytest.approx(arm.seconds)
        assert 0 < arm.kernel_calls < arm.operator_calls
        assert arm.peak_bytes > 0
        assert (arm.synchronisations, arm.compiled, arm.regions) == (None, False, {})
    calls = {operator.name: operator.calls for operator in ours.operators}
    assert calls["aten::_fused_adam_"] == result.batches
    assert str(result).endswith(result.advice[-1].split()[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_the_phases_of_compiled_prediction(kind):
    model = our_model(kind, {"backend": "eager"})
    result = dc_compile.profile(model, data_for(kind), backward=False, rounds=1)
    stock, ours = result.arms.values()
    assert set(stock.phases) == {"batch preparation", "forward", "other"}
    assert set(ours.phases) == {*stock.phases, "compilation"}
    assert ours.compiled


@pytest.mark.parametrize("name", ["Chemberta", "GNNModular", "WGANModel"])
def test_models_with_loops_of_their_own(name):
    entry = ZOO[name]
    data = entry.data(8)
    result = dc_compile.profile(entry.build(), lambda model: entry.fit(model, data), rounds=1)
    for arm in result.arms.values():
        assert set(arm.phases) >= STEP


def test_a_phase_gets_its_own_time_and_not_that_of_the_phases_in_it(monkeypatch):
    now = [0]
    monkeypatch.setattr(phases.time, "perf_counter", lambda: now[0])
    clock = phases.Clock()
    with clock.running():
        now[0] += 1
        for _ in phases.each_in("outer", (now.__setitem__(0, now[0] + 10) for _ in range(2))):
            with phases.phase("a"), phases.phase("b"):
                now[0] += 100
    assert clock.seconds == {"other": 1, "outer": 20, "a": 0, "b": 200}


@pytest.mark.slow
def test_many_operators_become_one_kernel():
    stock, ours = dc_compile.profile(series, torch.ones(1000), backward=False).arms.values()
    assert (stock.kernel_calls, ours.kernel_calls) == (5, 1)
    assert any("cpp_fused_add_div_pow_sin_sub" in operator.name for operator in ours.operators)
    assert (stock.peak_bytes, ours.peak_bytes) == (12000, 4000)


def test_labels_traces_and_python_profiles(tmp_path):
    class Labelled(nn.Linear):
        def forward(self, x):
            with torch.profiler.record_function("my region"):
                return super().forward(x)

    result = dc_compile.profile(Labelled(3, 2), torch.ones(4, 3), backend="aot_eager", rounds=1)
    assert list(result.arms["stock"].regions) == ["my region"]
    assert {"forward", "backward"} <= set(result.arms["compiled"].phases)
    files = result.save(tmp_path / "new")
    assert len(files) == 4
    for arm in result.arms:
        trace = json.loads((tmp_path / "new" / f"{arm}.trace.json").read_text())
        assert {"forward", "backward", "aten::addmm"} <= {
            e.get("name") for e in trace["traceEvents"]
        }
        functions = pstats.Stats(str(tmp_path / "new" / f"{arm}.prof")).get_stats_profile()
        assert "forward" in functions.func_profiles


@pytest.fixture(scope="module")
def advice():
    measured = dc_compile.profile(stock_model("generic"), data_for("generic"), rounds=1)

    def given(stock, ours, **more):
        arms = {
            name: replace(measured.arms[name], phases=times, operators=(), **more)
            for name, times in [("stock", stock), ("compiled", ours)]
        }
        return " ".join(
            advise(replace(measured, arms=arms, batches=10), CompileOptions(), CPU, 1000)
        )

    return given


def test_the_advice_follows_from_the_figures(advice):
    slow = {"batch preparation": 0.77, "forward": 0.23}
    told = advice(slow, {"optimizer": 0.25, "compilation": 30}, compiled=True)
    assert "77% of a stock step is batch preparation" in told
    assert "4.0 times as fast" in told
    assert "400 steps repay" in told
    assert "larger batch_size" in told
    assert "does not pay" not in told
    assert "does not pay" in advice(slow, {"forward": 2}, compiled=True)
    assert "does not pay" not in advice(slow, slow, compiled=False)
    assert "3.0 times as long" in advice(slow, slow | {"callbacks": 3})
    assert "as much as 20 compiled steps" in advice(slow, slow | {"checkpoints": 2})
    assert "2.5 times a step" in advice(slow, slow, synchronisations=25)


@pytest.mark.gpu
def test_waits_for_the_gpu_are_counted():
    def waiting(x):
        return x * float(x.sum()) * float(x.max())

    result = dc_compile.profile(
        waiting, torch.ones(9, device="cuda"), backend="eager", backward=False
    )
    assert result.arms["stock"].synchronisations == 2
    assert result.arms["stock"].kernel_calls >= 4
