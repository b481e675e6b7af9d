import pytest

from dc_compile.runtime import deferral
from tests.support import assert_close, assert_same_weights, molecules, pair, seeded_fit


def test_the_default_job_does_not_wait_for_the_compiler():
    ledger = deferral.Ledger()
    assert not ledger.compiler_pays("fit", 10 * 642, 1)
    for _ in range(10 * 642):
        ledger.count("fit", 1)
    assert not ledger.compiler_pays("predict", 642, 512)


def test_announced_work_brings_in_the_compiler_for_good():
    ledger = deferral.Ledger()
    assert ledger.compiler_pays("fit", 100 * 642, 1)
    assert ledger.compiler_pays("fit", 1, 1)
    assert not ledger.compiler_pays("predict", 1, 1)


@pytest.fixture
def cheap_compiler(monkeypatch):
    prices = deferral._Prices(1.0, packing_saves=(0.3, 0), compiler_saves=(0.1, 0))
    monkeypatch.setitem(deferral._PRICES, "fit", prices)


def test_savings_bring_in_the_compiler_between_calls(cheap_compiler):
    stock, ours = pair({"backend": "eager", "defer": True})
    states = []
    for _ in range(3):
        assert_close(seeded_fit(ours, molecules(), 1), seeded_fit(stock, molecules(), 1))
        states.append((ours.compile_status.compiled, ours.compile_status.deferred))
    assert states == [(False, True), (False, True), (True, False)]
    assert_same_weights(ours, stock)


def test_a_long_fit_compiles_at_once(cheap_compiler):
    _, ours = pair({"backend": "eager", "defer": True})
    seen = []
    ours.fit(molecules(), 3, callbacks=lambda model, _: seen.append(model.compile_status.compiled))
    assert seen == [True] * 12
