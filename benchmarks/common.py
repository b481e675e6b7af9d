"""Data, arms and timing for the scripts in this folder."""

import argparse
import json
import statistics
import time
import warnings
from pathlib import Path

from dc_compile.host.imports import import_quietly

import_quietly()

import deepchem as dc  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import torch  # noqa: E402
from rdkit import Chem, RDLogger  # noqa: E402

import dc_compile  # noqa: E402
from dc_compile.tools.benchmark import describe_machine  # noqa: E402

warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
RDLogger.DisableLog("rdApp.*")


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    return parser


def load_hiv(path, rows):
    """The first rows of MoleculeNet's HIV file, less those that RDKit refuses."""
    table = pd.read_csv(path, nrows=rows).dropna(subset="smiles")
    table = table[[Chem.MolFromSmiles(smiles) is not None for smiles in table.smiles]]
    graphs = dc.feat.DMPNNFeaturizer().featurize(table.smiles)
    labels = table.HIV_active.to_numpy(float)[:, None]
    return dc.data.NumpyDataset(graphs, labels, ids=table.smiles.to_numpy())


def model_for(arm, seed=0, precision="float32", **settings):
    """An arm is "stock", "packed", or a mode. No stretch of work makes the packed arm compile."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    model = dc_compile.models.DMPNNModel(**{"device": torch.device("cpu")} | settings)
    if arm == "packed":
        model.compile(precision=precision, fallback="error")._compile_session.compiler_off = True
    elif arm != "stock":
        model.compile(mode=arm, precision=precision, fallback="error")
    return model


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def interleaved(jobs, rounds):
    """Each job's times, taken in turns after one round of warming up. A job returns its time."""
    times = {name: [] for name in jobs}
    for number in range(rounds + 1):
        for name, job in jobs.items():
            taken = job()
            times[name] += [taken] * (number > 0)
    return times


def spread(values, scale=1.0, digits=1):
    """The median, then the least and the most."""
    low, middle, high = (f"{f(values) * scale:.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low}-{high})"


def table_text(head, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows]
    )


def print_table(head, rows):
    print(table_text(head, rows), end="\n\n", flush=True)


def save(arguments, name, record):
    arguments.out.mkdir(parents=True, exist_ok=True)
    machine = describe_machine(arguments.device)
    print(machine)
    (arguments.out / f"{name}.json").write_text(json.dumps({"machine": machine, name: record}))
