import csv
import json
import signal
import subprocess
import sys
import time

import deepchem as dc
import numpy as np
import pytest
from distributed import LocalCluster
from rdkit import Chem
from rdkit.Chem import Crippen

import dc_compile
from dc_compile.cli.main import main
from dc_compile.data import workers
from dc_compile.tools import splits
from tests import support

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
RINGS = ["C", "c1ccccc1", "C1CC1", "c1ccncc1", "C1CCOC1", "c1ccsc1"]
SMILES = [a + link + b for a in RINGS for link in ("", "O", "CCC") for b in [*RINGS, "Cl", "N"]]
LOG_P = [Crippen.MolLogP(Chem.MolFromSmiles(smiles)) for smiles in SMILES]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return str(path)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def labelled(tmp_path):
    rows = [
        [s, p, 1000 + 50 * p if n % 2 else "", int("n" in s.lower()), n % 3]
        for n, (s, p) in enumerate(zip(SMILES, LOG_P, strict=True))
    ]
    head = ["smiles", "logP", "=big $x$", "nitrogen", "third"]
    return write_csv(tmp_path / "data.csv", [head, *rows, ["C(", 1, 1, 1, 1], ["CC", *[""] * 4]])


@pytest.fixture
def exported(tmp_path):
    featurizer = dc.feat.DMPNNFeaturizer()
    dc_compile.export(support.build(), tmp_path / "model", featurizer=featurizer, tasks=["y"])
    return str(tmp_path / "model")


def train(file, out, *arguments):
    assert main(["train", file, "--out", str(out), "--device", "cpu", *arguments]) == 0
    return json.loads((out / "metrics.json").read_text())


def test_regression_with_several_targets_and_gaps(labelled, tmp_path, capsys):
    out = tmp_path / "model"
    metrics = train(labelled, out, "--target", "LOGP", "--target", "3", "--epochs", "40")
    told = capsys.readouterr()
    assert "in row 146" in told.err
    assert "no label, and are not used: 147" in told.err
    assert "validation" in told.out
    assert [len(rows) for rows in metrics["rows"].values()] == [116, 14, 14]
    assert all(scores["r2"] > 0.8 for scores in metrics["scores"]["test"].values())
    assert (out / "parity.png").read_bytes().startswith(b"\x89PNG")

    assert main(["predict", str(out), labelled, "--out", str(tmp_path / "out.csv")]) == 0
    head, *rows = read_csv(tmp_path / "out.csv")
    assert head[5:] == ["logP_pred", "'=big $x$_pred", "failure"]
    errors = [float(rows[n - 2][5]) - LOG_P[n - 2] for n in metrics["rows"]["test"]]
    rmse = metrics["scores"]["test"]["logP"]["rmse"]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(rmse, rel=1e-3)


def test_classification_on_a_scaffold_split_repeats_with_its_seed(labelled, tmp_path):
    arguments = ["--target", "nitrogen", "--epochs", "50", "--split", "scaffold", "--seed", "3"]
    metrics = train(labelled, tmp_path / "a", *arguments)
    assert metrics == train(labelled, tmp_path / "b", *arguments)
    assert metrics["task"] == "classification"
    assert metrics["scores"]["test"]["nitrogen"]["roc_auc"] > 0.9
    assert (tmp_path / "a" / "roc.png").exists()
    main(["predict", str(tmp_path / "a"), labelled, "--out", str(tmp_path / "out.csv")])
    rows = read_csv(tmp_path / "out.csv")[1:-2]
    assert np.mean([round(float(row[5])) == int(row[3]) for row in rows]) > 0.9


def test_several_classes(labelled, tmp_path):
    arguments = ["--target", "third", "--target", "nitrogen", "--task", "classification"]
    train(labelled, tmp_path, *arguments, "--epochs", "1")
    main(["predict", str(tmp_path), labelled, "--out", str(tmp_path / "out.csv")])
    head, first, *_ = read_csv(tmp_path / "out.csv")
    assert head[5:10] == ["third_pred", *(f"third_prob_{n}" for n in range(3)), "nitrogen_pred"]
    chances = np.array(first[6:9], float)
    assert (int(first[5]), chances.sum()) == (chances.argmax(), pytest.approx(1))


def test_no_scaffold_is_in_two_parts():
    parts = splits.by_scaffold(SMILES, seed=0)
    assert sorted(np.concatenate(parts)) == list(range(len(SMILES)))
    scaffolds = [{splits._scaffold(SMILES[row]) for row in part} for part in parts]
    assert sum(map(len, scaffolds)) == len(set.union(*scaffolds))
    assert set(parts[2]) != set(splits.by_scaffold(SMILES, seed=1)[2])


def test_each_row_comes_out_in_order_and_text_stays_text(exported, tmp_path, capsys):
    notes = ["=cmd|'/c calc'!A1", "@SUM(1)", "+1+1", "-2.5", 'a "b",\nc', "caf\u00e9"]
    smiles = ["CCO", "", "C1CC", "FC(F)(F)(F)F", "C" * 6000, "CCO"]
    given = [["note", "SMILES", "y_pred"], *zip(notes, smiles, "123456", strict=True)]
    file = write_csv(tmp_path / "in.csv", given)
    assert main(["predict", exported, file, "--out", str(tmp_path / "new" / "out.csv")]) == 0
    assert "4 failed" in capsys.readouterr().out
    head, *rows = read_csv(tmp_path / "new" / "out.csv")
    assert head == ["note", "SMILES", "y_pred_input", "y_pred", "failure"]
    assert [row[0] for row in rows] == [*(f"'{note}" for note in notes[:3]), *notes[3:]]
    assert [row[1] for row in rows] == smiles
    wanted = support.build(support.StockModel).predict(support.molecules(["CCO"])).item()
    assert [float(rows[n][3]) for n in (0, 5)] == pytest.approx([wanted] * 2, rel=1e-4)
    for row, reason in zip(rows[1:5], ["no SMILES", "not valid", "valence", "limit"], strict=True):
        assert (row[3], reason in row[4]) == ("", True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train FILE --out OUT", "with --target. The file has: 'smiles'"),
        ("train FILE --out OUT --target nope", "no column 'nope'"),
        ("train FILE --out OUT --target smiles", "is the column of SMILES"),
        ("train FILE --out OUT --target logP --task classification", "Row 2 has the label"),
        ("train FILE --out OUT --target logP --learning-rate nan", "--learning-rate=nan"),
        ("train absent.csv --out OUT --target y", "does not exist"),
        ("predict OUT FILE --out OUT", "no export"),
        ("predict MODEL FILE --out FILE", "is the input"),
        ("predict MODEL FILE --out MODEL", "is the export"),
        ("predict MODEL FILE --out OUT --jobs 0", "jobs=0"),
        ("predict MODEL FILE --out OUT --header 0 --delimiter ;", "Give --smiles"),
        ("profile FILE --out OUT", "with --target"),
    ],
)
def test_a_mistake_gets_one_line(command, message, labelled, exported, tmp_path, capsys):
    names = {"FILE": labelled, "MODEL": exported, "OUT": str(tmp_path / "out")}
    assert main([names.get(word, word) for word in command.split()]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("dc-compile: error: ")
    assert message in last


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "benchmark --epochs 1 --backend eager",
        "explain --backend eager",
        "profile --model multitask",
    ],
)
def test_the_tools_take_a_file(arguments, labelled, tmp_path, capsys):
    name, *more = arguments.split()
    more += ["--target", "nitrogen", "--batch-size", "50", "--out", str(tmp_path)]
    assert main([name, labelled, *more, "--device", "cpu"]) == 0
    assert " rows" in capsys.readouterr().out
    assert (tmp_path / f"{name}.html").exists()


def start_predicting(exported, folder, rows, *arguments):
    """A process that has written some rows, and has many to go."""
    file = write_csv(folder / "in.csv", [[SMILES[n % len(SMILES)], n] for n in range(rows)])
    command = [sys.executable, "-m", "dc_compile", "predict", exported, file]
    command += ["--out", folder / "out.csv", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while not any(path.stat().st_size for path in folder.glob(".out.csv.*")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return process


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_the_earlier_output(exported, tmp_path, ending):
    (tmp_path / "out.csv").write_text("earlier")
    jobs = "2" if ending == signal.SIGTERM else "1"
    process = start_predicting(exported, tmp_path, 200_000, "--jobs", jobs)
    process.send_signal(ending)
    errors = process.communicate(timeout=30)[1]
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.glob("*.csv")} == {"in.csv", "out.csv"}
    if ending == signal.SIGTERM:
        assert (process.returncode, "Traceback" in errors) == (130, False)
        assert not list(tmp_path.glob(".*"))


def test_a_bad_row_far_down_keeps_the_earlier_output(exported, tmp_path):
    file = write_csv(tmp_path / "in.csv", [["smiles"], *[["C"]] * 1500, ["C", "stray"]])
    (tmp_path / "out.csv").write_text("earlier")
    assert main(["predict", exported, file, "--out", str(tmp_path / "out.csv"), "--jobs", "1"]) == 1
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(exported, tmp_path):
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        process = start_predicting(
            exported, tmp_path, 30_000, "--scheduler", cluster.scheduler_address
        )
        victim = cluster.workers[0].process.process
        victim._process.kill()
        assert process.poll() is None
        errors = process.communicate(timeout=120)[1]
        assert not victim.is_alive()
    assert process.returncode == 0, errors
    rows = read_csv(tmp_path / "out.csv")[1:]
    assert [int(row[1]) for row in rows] == list(range(30_000))
    wanted = dc_compile.load_predictor(exported).predict(SMILES)[:, 0]
    support.assert_close(np.array([float(row[2]) for row in rows]), np.resize(wanted, 30_000))


@pytest.mark.slow
def test_a_cluster_that_loses_all_its_workers_is_an_error(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 1)
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as cluster:

        def work():
            cluster.scale(0)
            while cluster.scheduler.workers:
                time.sleep(0.02)
            yield None, -1

        where = {"jobs": None, "repays_workers": 1, "scheduler": cluster.scheduler_address}
        with pytest.raises(OSError, match="has no workers"):
            list(workers.spread(abs, work(), **where))
