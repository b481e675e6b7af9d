import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dc_compile.cli.main import main
from tests import support

ROOT = Path(__file__).parents[2]


def test_help_loads_nothing_heavy():
    code = "import sys, dc_compile.cli.main; print({'torch', 'deepchem'} & set(sys.modules))"
    assert support.run_python(code) == "set()"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs", "0"], "--epochs=0"),
        (["--batch-size", "-1"], "--batch-size=-1"),
        (["--mode", "fastest"], "'max-autotune'"),
        (["--backend", "tvm"], "pip install"),
        (["--out", __file__], "Choose another --out"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys, tmp_path):
    assert main(["benchmark", "--out", str(tmp_path), *arguments]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("dc-compile: error: ")
    assert message in last


@pytest.mark.slow
def test_the_main_job_from_a_built_wheel(tmp_path):
    def run(*command, **keywords):
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **keywords)
        assert done.returncode == 0, done.stderr
        return done

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"dc_compile/py.typed", "dc_compile/kernels/native.cpp"} <= set(names)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = run(sys.executable, "-c", "import dc_compile; print(dc_compile)", env=environment)
    assert str(tmp_path) in where.stdout

    command = ["site/bin/dc-compile", "benchmark", "--epochs", "2", "--batch-size", "64"]
    done = run(*command, "--device", "cpu", env=environment)
    assert "break-even" in done.stdout
    assert "Skipped loading" not in done.stderr
    assert "warning" not in done.stderr.lower()
    arms = json.loads((tmp_path / "benchmark-results" / "benchmark.json").read_text())["arms"]
    assert arms["compiled"]["compiled"]
    assert arms["compiled"]["test_rmse"] == pytest.approx(arms["stock"]["test_rmse"], rel=0.01)
    assert (tmp_path / "benchmark-results" / "benchmark.png").stat().st_size
    assert (tmp_path / "benchmark-results" / "benchmark.html").stat().st_size


@pytest.mark.slow
def test_explain_and_profile(capsys, tmp_path):
    shared = ["--model", "gcn", "--batch-size", "8", "--device", "cpu", "--out", str(tmp_path)]
    assert main(["explain", *shared, "--predict", "--backend", "eager"]) == 0
    assert main(["profile", *shared]) == 0
    printed = capsys.readouterr()
    assert "Path: gcn" in printed.out
    assert "of a stock step is" in printed.out
    assert "MolGraphConvFeaturizer refuses: " in printed.err
    names = {"explain.html", "profile.html", "stock.prof", "compiled.trace.json"}
    assert names <= {path.name for path in tmp_path.iterdir()}


def doctor(capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    return {line[4:48].strip(): line for line in capsys.readouterr().out.splitlines()[3:]}


@pytest.mark.slow
def test_doctor_proves_what_works(capsys):
    lines = doctor(capsys)
    for name in ("backend inductor", "mode max-autotune", "precision bfloat16", "cache"):
        assert lines[name].startswith("yes")
    assert lines["backend tvm"].startswith("NO")
    assert "pip install apache-tvm" in lines["backend tvm"]


@pytest.mark.slow
def test_doctor_without_a_cxx_compiler(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    lines = doctor(capsys)
    assert lines["mode default"].startswith("NO")
    assert "Install g++" in lines["mode default"]
    assert lines["backend aot_eager"].startswith("yes")
