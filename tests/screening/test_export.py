"""An export predicts as stock DeepChem does from the same SMILES."""

import io
import json
import zipfile
from pathlib import Path

import deepchem as dc
import numpy as np
import pytest
from deepchem import trans

from dc_compile import CompileWarning, DataWarning, export, load_predictor
from dc_compile.screening import predictor as predictor_module
from dc_compile.screening.engine import engine_for
from tests import support
from tests.runtime.test_generic import mlp
from tests.support import SMILES, StockModel, assert_close, build, molecules

PLAIN = dc.feat.DMPNNFeaturizer()
RELEASED = Path(__file__).with_name("export_v1")


def stock_predictions(model, featurizer=PLAIN, transformers=()):
    return model.predict(dc.data.NumpyDataset(featurizer.featurize(SMILES)), list(transformers))


@pytest.fixture
def folder(tmp_path):
    export(build(StockModel), tmp_path, featurizer=PLAIN)
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "features"),
    [
        ({}, {}),
        ({"n_tasks": 3, "aggregation": "norm", "depth": 4, "enc_dropout_p": 0.5}, {}),
        ({"mode": "classification", "n_classes": 2, "aggregation": "sum"}, {"is_adding_hs": True}),
        ({"mode": "classification", "n_tasks": 2, "ffn_activation": "leakyrelu"}, {}),
        ({"enc_activation": "prelu", "ffn_activation": "prelu"}, {}),
        ({"ffn_layers": 1, "ffn_dropout_at_input_no_act": False, "ffn_activation": "tanh"}, {}),
        ({"global_features_size": 2048}, {"features_generators": ["morgan_count"]}),
    ],
)
def test_equals_stock(settings, features, tmp_path):
    model, featurizer = build(**settings).compile(), dc.feat.DMPNNFeaturizer(**features)
    export(model, tmp_path / "new", featurizer=featurizer)
    assert model.model.training
    wanted = stock_predictions(build(StockModel, **settings), featurizer)
    assert_close(load_predictor(tmp_path / "new").predict(SMILES), wanted)


def test_label_scaling_is_undone(tmp_path):
    data = molecules(tasks=2)
    data.y[:] = np.exp(data.y)
    transformers = [trans.LogTransformer(transform_y=True, tasks=[1])]
    transformers += [trans.MinMaxTransformer(transform_y=True, dataset=data)]
    transformers += [trans.NormalizationTransformer(transform_y=True, dataset=data)]
    transformers += [
        trans.NormalizationTransformer(transform_y=True, dataset=data, move_mean=False)
    ]
    model = build(StockModel, n_tasks=2)
    export(model, tmp_path, featurizer=PLAIN, tasks=["a", "b"], transformers=transformers)
    predictor = load_predictor(tmp_path / "model.zip")
    wanted = stock_predictions(model, PLAIN, transformers)
    assert predictor.tasks == ("a", "b")
    assert_close(predictor.predict(SMILES), wanted)
    assert_close(predictor.predict(SMILES[0]), wanted[:1])


def test_nan_marks_what_cannot_be_read(folder):
    predictor = load_predictor(folder)
    got = predictor.predict(iter(["C1", None, "C", float("nan"), "", " CCO "] * 300))
    assert np.isnan(got[:, 0]).tolist() == [True, True, False, True, True, False] * 300
    assert_close(got[-1], predictor.predict(["CCO"])[0])
    assert np.isnan(predictor.predict(["?"])).all()
    assert predictor.predict([]).shape == (0, 1)
    with pytest.raises(TypeError, match="not int"):
        predictor.predict([1])


@pytest.mark.slow
def test_without_deepchem_or_a_compiler_and_in_workers(folder):
    code = f"""
import os, sys
os.environ["CXX"] = "no-such-compiler"
import dc_compile
predictor = dc_compile.load_predictor({str(folder)!r})
values = [predictor.predict({SMILES!r} * 100, jobs=jobs)[-14:].tolist() for jobs in (1, 2)]
print([values, int("deepchem" in sys.modules)])
"""
    values, imported = json.loads(support.run_python(code))
    assert not imported
    for each in values:
        assert_close(np.array(each), stock_predictions(build(StockModel)))


@pytest.mark.slow
def test_compiled_code_comes_with_enough_work(folder, monkeypatch):
    monkeypatch.setattr(predictor_module, "_ROWS_THAT_REPAY_COMPILING", 20)
    predictor, wanted = load_predictor(folder), stock_predictions(build(StockModel))
    for compiled in (False, False, True):
        assert_close(predictor.predict(SMILES), wanted)
        assert predictor.compiled == compiled
    assert_close(predictor.predict("C"), wanted[2:3])


def test_a_missing_compiler_warns_once(folder, monkeypatch):
    engine_for.cache_clear()
    monkeypatch.setenv("CXX", "no-such-compiler")
    predictor = load_predictor(folder, compiler=True)
    with pytest.warns(CompileWarning, match="Install g\\+\\+"):
        predictor.predict(SMILES)
    assert_close(predictor.predict(SMILES), stock_predictions(build(StockModel)))
    engine_for.cache_clear()


class Shifted(StockModel):
    def predict(self, *args, **kwargs):
        return super().predict(*args, **kwargs) + 1


def diverged():
    model = build()
    model.model.encoder.W_h.weight.data[0, 0] = np.nan
    return model


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (mlp, {}, "only DMPNNModel"),
        (lambda: build(bias=True), {}, "bias=True"),
        (lambda: build(Shifted), {}, "predictions differ"),
        (diverged, {}, "not all weights are finite"),
        (build, {"featurizer": dc.feat.DMPNNFeaturizer(["rdkit_desc_normalized"])}, "own tables"),
        (build, {"featurizer": dc.feat.DMPNNFeaturizer(["morgan"])}, "2048"),
        (build, {"featurizer": dc.feat.CircularFingerprint()}, "not a DMPNNFeaturizer"),
        (build, {"transformers": [trans.ClippingTransformer(transform_y=True)]}, "Clipping"),
        (build, {"transformers": [trans.LogTransformer(transform_X=True)]}, "the features"),
        (build, {"tasks": ["a", "b"]}, "has 1 tasks"),
    ],
)
def test_a_refusal_leaves_the_earlier_export(folder, make, arguments, message):
    before = (folder / "model.zip").read_bytes()
    with pytest.raises(ValueError, match=message):
        export(make(), folder, **{"featurizer": PLAIN} | arguments)
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


def rewrite(folder, members=None, **settings):
    with zipfile.ZipFile(folder / "model.zip") as archive:
        content = {name: archive.read(name) for name in archive.namelist()} | (members or {})
    content["model.json"] = json.dumps(json.loads(content["model.json"]) | settings)
    with zipfile.ZipFile(folder / "model.zip", "w") as archive:
        for name, value in content.items():
            archive.writestr(name, value)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "version 2.*Upgrade dc_compile"),
        ({"tasks": ["a", "b"]}, "damaged.*shapes"),
        ({"model": {}}, "damaged"),
        ({"unscaling": [{"scale": ["1"], "shift": [0], "expm1": [False]}]}, "damaged.*scalings"),
        ({"members": {"b_o.npy": saved(np.array([print]))}}, "damaged.*pickle"),
        ({"members": {"b_o.npy": saved(np.zeros(3, np.float32))}}, "damaged.*shapes"),
    ],
)
def test_an_edited_or_newer_export(folder, changes, message):
    rewrite(folder, **changes)
    with pytest.raises(ValueError, match=message):
        load_predictor(folder)


def test_no_damaged_byte_changes_a_prediction(folder):
    file, refused = folder / "model.zip", 0
    sound, wanted = file.read_bytes(), load_predictor(folder).predict("CCO")
    for place in range(0, len(sound), 97):
        for content in (
            sound[:place],
            sound[:place] + bytes([sound[place] ^ 4]) + sound[place + 1 :],
        ):
            file.write_bytes(content)
            try:
                assert load_predictor(folder).predict("CCO") == wanted
            except ValueError as error:
                refused += "is damaged" in str(error)
    assert refused > 1.9 * len(sound) // 97


def test_another_rdkit_warns_and_a_missing_export_is_named(folder):
    rewrite(folder, rdkit_version="2020.03.1")
    with pytest.warns(DataWarning, match="RDKit 2020.03.1"):
        load_predictor(folder)
    with pytest.raises(FileNotFoundError, match="dc-compile train"):
        load_predictor(folder / "absent")


@pytest.mark.filterwarnings("ignore:.*was made with RDKit")
def test_an_export_of_format_1_still_opens():
    """Never write this fixture again. The expected values are stock DeepChem's."""
    expected = json.loads((RELEASED / "expected.json").read_text())
    predictor = load_predictor(RELEASED)
    assert predictor.tasks == ("solubility", "logP")
    assert_close(predictor.predict(list(expected)), np.array(list(expected.values())))
