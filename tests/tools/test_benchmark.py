import json
from dataclasses import replace

import deepchem as dc
import numpy as np
import pytest
import torch

import dc_compile
from dc_compile.tools import memory
from dc_compile.tools.benchmark import _Contestant
from tests import support
from tests.runtime import test_generic as generic
from tests.support import StockModel, build, molecules


@pytest.fixture(scope="module")
def result():
    model = build().compile(backend="eager")
    before = support.weights_of(model)
    result = dc_compile.benchmark(model, molecules(), test=molecules(), epochs=3, progress=False)
    assert support.identical(support.weights_of(model), before)
    assert not model.compile_status.compiled
    return result


def test_the_arms_learn_the_same(result):
    stock = build(StockModel)
    for epoch in range(3):
        np.random.seed(epoch)
        stock.fit(molecules(), 1)
    rmse = np.sqrt(np.mean((stock.predict(molecules()) - molecules().y) ** 2))
    assert [arm.test_rmse for arm in result.arms.values()] == pytest.approx([rmse] * 3, rel=1e-5)
    assert {name: arm.graphs for name, arm in result.arms.items()} == {
        "stock": 0, "packed": 0, "compiled": 2,
    }  # fmt: skip
    assert {len(arm.step_seconds) for arm in result.arms.values()} == {12}


def test_table_json_and_plot(result, tmp_path):
    assert all(word in str(result) for word in ("training", "inference", "break-even", "RMSE"))
    result.to_json(tmp_path / "new" / "result.json")
    record = json.loads((tmp_path / "new" / "result.json").read_text())
    assert record["arms"]["packed"]["train"]["speedup"] == result.arms["packed"].train.speedup
    replace(result, model=r"$\nonsense$").plot(tmp_path / "steps.png")
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="not supported"):
        result.plot(tmp_path / "steps.docx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "steps.png"]


def test_the_figures_follow_from_the_rounds():
    def arm(rounds, compiling=0.0):
        contestant = _Contestant(build())
        contestant.rounds["train"], contestant.compile_seconds["train"] = rounds, compiling
        contestant.peaks["train"] = 0
        return contestant

    stock = arm([8.0, 8.0, 8.0])
    timing = arm([32.0, 2.0, 2.0], compiling=29).timing("train", stock, batches=4)
    assert (timing.median_batch_seconds, timing.speedup, timing.total_seconds) == (0.5, 4, 36)
    assert timing.break_even_batches == 20
    assert arm([9.0, 9.0]).timing("train", stock, 4).break_even_batches is None


def test_rmse_is_in_the_labels_units():
    data = generic.table()
    data.y[:] *= 1000
    scaling = dc.trans.NormalizationTransformer(transform_y=True, dataset=data)
    model = generic.mlp().compile(backend="eager")
    result = dc_compile.benchmark(
        model, scaling.transform(data), epochs=1, transformers=[scaling], progress=False
    )
    assert (result.train_rows, result.test_rows) == (16, 4)
    assert 100 < result.arms["compiled"].test_rmse < 1000


def test_the_peak_counts_tensors_and_arrays_that_are_gone_again():
    def work():
        for _ in range(3):
            torch.empty(1_000_000), np.empty(1_000_000)

    assert memory.peak_bytes(work, support.CPU) == pytest.approx(12e6, rel=0.02)


def test_freesolv():
    data = dc_compile.load_freesolv(featurizer=dc.feat.RawFeaturizer(smiles=True))
    assert data.y.shape == (642, 1)
    assert dict(zip(data.ids, data.y[:, 0], strict=True))["CCO"] == -5.0
