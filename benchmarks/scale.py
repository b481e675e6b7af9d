"""Time and memory of the compiled arm as the data grows, with outliers, and over a long run."""

import resource
import statistics
import tempfile
from functools import partial
from pathlib import Path

import common
import deepchem as dc
import numpy as np

import dc_compile
from dc_compile.tools.memory import peak_bytes

SETTINGS = {"batch_size": 64, "mode": "classification", "n_classes": 2}


def calls(model, data):
    return {
        "train": partial(model.fit, data, 1, checkpoint_interval=0),
        "predict": partial(model.predict, data),
    }


def compare(datasets, rounds):
    """Per molecule. The weights stay as they are, since trained ones would skip more dead units."""
    model = common.model_for("default", learning_rate=0.0, **SETTINGS)
    work = {
        (name, phase): call
        for name, data in datasets.items()
        for phase, call in calls(model, data).items()
    }
    times = common.interleaved(
        {key: partial(common.seconds, call) for key, call in work.items()}, rounds
    )
    rows = []
    for name, data in datasets.items():
        atoms = statistics.mean(graph.num_nodes for graph in data.X)
        rows.append([name, f"{atoms:.1f}"])
        rows[-1] += [
            common.spread(times[name, phase], 1e6 / len(data), 0) for phase in ("train", "predict")
        ]
        rows[-1] += [
            f"{peak_bytes(work[name, phase], model.device) / 1e6:.0f}"
            for phase in ("train", "predict")
        ]
    head = ["", "atoms a molecule", "train, µs a molecule", "predict, µs a molecule"]
    common.print_table([*head, "train, peak MB", "predict, peak MB"], rows)
    return rows


def with_first_graph(data, graph):
    graphs = data.X.copy()
    graphs[0] = graph
    return dc.data.NumpyDataset(graphs, data.y, data.w)


def star(template, degree):
    leaves, hub = np.arange(1, degree + 1), np.zeros(degree, int)
    atoms = template.node_features[np.arange(degree + 1) % template.num_nodes]
    edges = np.stack([hub, leaves, leaves, hub], 1).reshape(-1, 2).T.copy()
    bonds = template.edge_features[[0] * 2 * degree]
    return dc.feat.GraphData(atoms, edges, bonds, global_features=np.empty(0))


def memory_for_data(data):
    """Peak allocations for an epoch on a DiskDataset that is read for the first time."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        parts = (data.select(part) for part in np.array_split(np.arange(len(data)), 8))
        dc.data.DiskDataset.create_dataset(((p.X, p.y, p.w, p.ids) for p in parts), folder, [0])
        for name, budget in [("stock", None), ("compiled", None), ("compiled, streamed", 1)]:
            model = common.model_for("stock", **SETTINGS)
            if name != "stock":
                model.compile(defer=False, max_packed_bytes=budget)
            model.fit(data.select(range(64)), 1)
            epoch = calls(model, dc.data.DiskDataset(folder))["train"]
            rows.append([name, f"{peak_bytes(epoch, model.device) / 1e6:.0f}"])
    common.print_table([f"an epoch on {len(data)} molecules in 8 shards", "peak MB"], rows)
    return rows


def long_run():
    """Resident memory in one call of 1,000 epochs."""
    data, model, samples = (
        dc_compile.load_freesolv(),
        common.model_for("default", batch_size=64),
        {},
    )

    def sample(model, step):
        if step % 1100 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            samples[step // 11] = round(pages * resource.getpagesize() / 1e6)

    model.fit(data, 1000, callbacks=sample)
    print("Resident MB by epoch of FreeSolv:", samples)
    return samples


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--hiv", type=Path, required=True, help="MoleculeNet's HIV.csv")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    record = {"long run": long_run()}
    # The file's early molecules are smaller, so the small set is a random tenth of the large one.
    whole = common.load_hiv(arguments.hiv, 40_000)
    large = whole.select(np.random.default_rng(0).permutation(len(whole)))
    small = large.select(range(4000))
    random = np.random.default_rng(0)
    [chain] = dc.feat.DMPNNFeaturizer().featurize(
        "".join(random.choice(["C", "CO", "CN", "C(F)", "CS"], 1200))
    )
    datasets = {
        "4,000": small,
        f"{len(large):,}": large,
        f"4,000, one of {chain.num_nodes:,} atoms": with_first_graph(small, chain),
        "4,000, one atom of degree 200": with_first_graph(small, star(small.X[0], 200)),
    }
    record |= {"sizes": compare(datasets, arguments.rounds), "data": memory_for_data(small)}
    common.save(arguments, "scale", record)


if __name__ == "__main__":
    main()
