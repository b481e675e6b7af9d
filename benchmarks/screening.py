"""From a file to predictions: the features, speed, start, memory, and the accuracy of `train`."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import loky
import psutil
from common import Chem, dc, interleaved, np, parser, pd, print_table, save, seconds, spread, torch

import dc_compile
from dc_compile.cli.main import main as command_line

ARMS = Path(__file__).with_name("screening_arms.py")


def readable(path):
    return [s for s in pd.read_csv(path).smiles.dropna() if Chem.MolFromSmiles(s) is not None]


def write_smiles(folder, smiles, rows):
    file = folder / f"{rows}.smi"
    file.write_text("".join(f"{each}\n" for each in islice(cycle(smiles), rows)))
    return file


def ours(folder, file, *options):
    arguments = ["predict", folder, file, "--out", folder / "out.csv", *options]
    return [sys.executable, "-m", "dc_compile", *arguments]


def run(command):
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def features(arguments, folder):
    """Every row of the file against DMPNNFeaturizer, and the predictor against the model."""
    start = time.perf_counter()
    data = dc_compile.read_molecules(arguments.hiv)
    taken, stock, stock_seconds = time.perf_counter() - start, dc.feat.DMPNNFeaturizer(), 0
    names, differing = ("node_features", "edge_index", "edge_features", "global_features"), 0
    for smiles, got in zip(data.ids, data.X, strict=True):
        start = time.perf_counter()
        [wanted] = stock.featurize([smiles])
        stock_seconds += time.perf_counter() - start
        differing += not all(np.array_equal(getattr(got, n), getattr(wanted, n)) for n in names)
    refused = sum(Chem.MolFromSmiles(each.smiles) is None for each in data.left_out)
    gap = dc_compile.load_predictor(folder).predict(data.ids) - new_model().compile().predict(data)
    return {
        "molecules": len(data),
        "with other features": differing,
        "left out": len(data.left_out),
        "of them refused by RDKit": refused,
        "read_molecules, s": round(taken, 1),
        "DMPNNFeaturizer, s": round(stock_seconds, 1),
        "largest difference of a prediction": f"{np.abs(gap).max():.1e}",
    }


def speed(arguments, folder):
    smiles, cores, inner = readable(arguments.hiv), loky.cpu_count(), {}
    file = write_smiles(folder, smiles, len(smiles))

    def rival(python, arm, processes):
        environment = os.environ | {"OMP_NUM_THREADS": str(cores // processes)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        start = time.perf_counter()
        commands = [[python, ARMS, arm, file, str(n), str(processes)] for n in range(processes)]
        running = [subprocess.Popen(each, env=environment, **pipes) for each in commands]
        slowest = max(float(each.communicate()[0].split()[-1]) for each in running)
        inner.setdefault(f"{arm}, {processes} processes, less imports", []).append(slowest)
        return time.perf_counter() - start

    jobs = {
        "dc-compile predict": lambda: run(ours(folder, file)),
        "dc-compile predict --compiler": lambda: run(ours(folder, file, "--compiler")),
        f"deepchem, {cores} processes": lambda: rival(sys.executable, "deepchem", cores),
    }
    if arguments.chemprop:  # a process for each core is its quickest way too
        jobs[f"chemprop, {cores} processes"] = lambda: rival(arguments.chemprop, "chemprop", cores)
    run(
        ours(folder, write_smiles(folder, smiles, 100), "--compiler", "--jobs", "2")
    )  # fills the cache
    times = {name: [] for name in jobs}
    for _ in range(arguments.rounds):
        for name, job in jobs.items():
            times[name].append(job())
    ratio = lambda values: spread(np.divide(values, times["dc-compile predict"]))  # noqa: E731
    return {name: f"{spread(v)} s, {ratio(v)} times ours" for name, v in (times | inner).items()}


def start(arguments, folder):
    file = write_smiles(folder, readable(arguments.hiv), 100)
    jobs = {
        "dc-compile predict, 100 molecules": lambda: run(ours(folder, file)),
        "import deepchem": lambda: run([sys.executable, "-c", "import deepchem"]),
    }
    return {name: f"{spread(times)} s" for name, times in interleaved(jobs, 3).items()}


def memory(arguments, folder):
    smiles, found = readable(arguments.hiv), {}
    for rows in (100_000, 1_000_000):
        command = ours(folder, write_smiles(folder, smiles, rows))
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
        assert process.returncode == 0
        found[f"{rows:,} rows"] = f"{peak / 1e6:.0f} MB"
    return found


def accuracy(arguments, folder):
    errors = []
    for seed in range(10):
        out = folder / "trained"
        options = ["--smiles", "2", "--target", "4", "--seed", str(seed), "--out", str(out)]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert command_line(["train", str(arguments.freesolv), *options]) == 0
        [scores] = json.loads((out / "metrics.json").read_text())["scores"]["test"].values()
        errors.append(scores["rmse"])
    summary = f"{np.mean(errors):.3f}, standard deviation {np.std(errors, ddof=1):.2f}"
    return {"test RMSE, kcal/mol": summary, "by seed": " ".join(f"{e:.2f}" for e in errors)}


def new_model():
    torch.manual_seed(0)
    return dc_compile.models.DMPNNModel(batch_size=64, device=torch.device("cpu"))


def main():
    parts = {part.__name__: part for part in (features, speed, start, memory, accuracy)}
    options = parser(__doc__)
    options.add_argument("--hiv", type=Path, required=True, help="MoleculeNet's HIV file")
    options.add_argument("--freesolv", type=Path, required=True, help="FreeSolv's database.txt")
    options.add_argument("--chemprop", help="the Python of an environment with chemprop")
    options.add_argument("--rounds", type=int, default=2)
    options.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments, record = options.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        dc_compile.export(new_model(), folder, featurizer=dc.feat.DMPNNFeaturizer())
        for name in arguments.parts:
            record[name] = parts[name](arguments, Path(folder))
            print_table([name, ""], record[name].items())
    save(arguments, "screening", record)


if __name__ == "__main__":
    main()
