"""Time every model against stock, and write the tables of docs/models.md."""

import contextlib
import io
import re
import statistics
import sys
import warnings
from functools import cache, partial
from pathlib import Path

from common import dc, interleaved, np, parser, pd, save, seconds, spread, table_text, torch
from deepchem.models import torch_models

import dc_compile
from dc_compile.compiler.hardware import speeds_up
from dc_compile.tools.benchmark import describe_machine

ROOT = Path(__file__).parents[1]
LONGEST_SMILES = 100
WEAVE_ROWS = 200  # stock takes minutes over the whole set


def one_hot(smiles):
    letters = sorted(set("".join(smiles)))
    return np.array([[[c == x for x in letters] for c in s.ljust(LONGEST_SMILES)] for s in smiles])


@cache
def esol(path, features, classes=False):
    """Less methane, which the graph featurizer refuses."""
    table = pd.read_csv(path).assign(smiles=lambda rows: rows.smiles.str.strip())
    table = table[table.smiles != "C"][: WEAVE_ROWS if features == "weave" else None]
    featurize = {
        "graphs": dc.feat.MolGraphConvFeaturizer(use_edges=True),
        "weave": dc.feat.WeaveFeaturizer(),
        "ecfp": dc.feat.CircularFingerprint(size=1024),
        "letters": lambda smiles: one_hot(smiles).astype(np.float32),
    }[features]
    y = table["measured log solubility in mols per litre"].to_numpy()[:, None]
    y = (y > np.median(y)).astype(float) if classes else (y - y.mean()) / y.std()
    return dc.data.NumpyDataset(featurize(list(table.smiles)), y)


def mlp(data, **settings):
    nn = torch.nn
    hidden = [nn.Linear(1024, 2048), nn.ReLU(), nn.Dropout(0.2)]
    hidden += [nn.Linear(2048, 1024), nn.ReLU(), nn.Dropout(0.2)]
    module = nn.Sequential(*hidden, nn.Linear(1024, 1))
    return dc.models.TorchModel(module, dc.models.losses.L2Loss(), batch_size=128, **settings)


def of(cls, *arguments, **fixed):
    return lambda data, **settings: cls(1, *arguments, **fixed, **settings)


def cnn(data, **settings):
    return torch_models.CNN(1, data.X.shape[-1], dims=1, mode="regression", **settings)


# The builder, the arguments of `esol`, and the number of rounds.
POPULAR = {
    "GCNModel": (of(torch_models.GCNModel), ["graphs"], 7),
    "GATModel": (of(torch_models.GATModel), ["graphs"], 7),
    "AttentiveFPModel": (of(torch_models.AttentiveFPModel), ["graphs"], 5),
    "MPNNModel": (of(torch_models.MPNNModel), ["graphs"], 3),
    "WeaveModel": (of(torch_models.WeaveModel, mode="regression"), ["weave"], 2),
    "MultitaskRegressor": (of(dc.models.MultitaskRegressor, 1024), ["ecfp"], 21),
    "MultitaskClassifier": (of(dc.models.MultitaskClassifier, 1024), ["ecfp", True], 21),
    "CNN": (cnn, ["letters"], 11),
    "MLP 1024-2048-1024": (mlp, ["ecfp"], 11),
}


def ratios(times, arm):
    return [stock / ours for stock, ours in zip(times["stock"], times[arm], strict=True)]


def race(models, work, rounds):
    return interleaved({a: partial(seconds, partial(work, m)) for a, m in models.items()}, rounds)


def popular(arguments):
    rows, record = [], {}
    for name, (build, kind, rounds) in POPULAR.items():
        if not re.search(arguments.only, name):
            continue
        data = esol(arguments.esol, *kind)
        arms = {"stock": {"disable": True}, "bare": {}, "inductor": {"defer": False}}
        if build is mlp and speeds_up("bfloat16", arguments.device):
            arms["bfloat16"] = {"precision": "bfloat16"}
        models = {}
        for arm, options in arms.items():
            torch.manual_seed(0)
            model = build(data, device=arguments.device)
            models[arm] = dc_compile.compile(model, fallback="error", **options)
        fit = race(models, lambda m, data=data: m.fit(data, 1, checkpoint_interval=0), rounds)
        predict = race(models, lambda m, data=data: m.predict(data), rounds)
        record[name] = {"fit": fit, "predict": predict}
        stock = " / ".join(f"{statistics.median(t['stock']) * 1e3:.0f}" for t in (fit, predict))
        gains = [spread(ratios(times, "bare")) for times in (fit, predict)]
        with_inductor = (f"{statistics.median(ratios(t, 'inductor')):.1f}" for t in (fit, predict))
        compiling = f"{models['inductor'].compile_status.compile_seconds:.0f}"
        family = models["bare"].compile_status.family
        rows.append([name, family, stock, *gains, " / ".join(with_inductor), compiling])
        if family == "multitask":  # its gain grows with the length of a call
            del models["inductor"]
            longer = race(models, lambda m, data=data: m.fit(data, 10, checkpoint_interval=0), 5)
            stock = f"{statistics.median(longer['stock']) * 1e3:.0f}"
            gain = spread(ratios(longer, "bare"))
            rows.append([f"{name}, 10 epochs a call", family, stock, gain, "", "", ""])
        if "bfloat16" in arms:
            gains = [spread(ratios(times, "bfloat16")) for times in (fit, predict)]
            rows.append([f"{name}, bfloat16", family, stock, *gains, "", ""])
        print(rows[-1], file=sys.stderr, flush=True)
    save(arguments, "popular", record)
    head = ["model", "path", "stock, ms: train / predict", "train", "predict"]
    return table_text([*head, "with Inductor: train / predict", "compiling, s"], rows)


def everything(arguments):
    sys.path.insert(0, str(ROOT))
    from tests.contract.zoo import UNRUNNABLE, ZOO

    rows, record = [], {}
    for name, entry in ZOO.items():
        if not re.search(arguments.only, name):
            continue
        data, gains = entry.data(128), []
        models = {arm: entry.build(batch_size=16, log_frequency=100) for arm in ("stock", "bare")}
        dc_compile.compile(models["bare"])
        for purpose, work in [("fit", entry.fit), ("predict", entry.predict)]:
            if work is None:
                gains.append("")
                continue
            with contextlib.redirect_stdout(io.StringIO()):
                once = partial(lambda work, data, model: work(model, data), work, data)
                rounds = int(np.clip(1.5 / race(models, once, 1)["stock"][0], 7, 101))
                times = record[f"{name} {purpose}"] = race(models, once, rounds)
            gains.append(f"{statistics.median(ratios(times, 'bare')):.2f}")
        rows.append([name, models["bare"].compile_status.family, *gains])
        print(rows[-1], file=sys.stderr, flush=True)
    rows += [[n, f"stock cannot run: {e.obstacle.reason}", "", ""] for n, e in UNRUNNABLE.items()]
    save(arguments, "everything", record)
    return table_text(["model", "path", "train", "predict"], rows)


def main():
    options = parser(__doc__)
    options.add_argument("--esol", type=Path, help="MoleculeNet's delaney-processed.csv")
    options.add_argument("--tables", nargs="+", default=["popular", "everything"])
    options.add_argument(
        "--only", default="", help="a pattern for names; only their rows are rewritten"
    )
    options.add_argument("--page", type=Path, default=ROOT / "docs" / "models.md")
    arguments = options.parse_args()
    if "popular" in arguments.tables and not arguments.esol:
        options.error("the popular table needs --esol")
    warnings.filterwarnings("ignore", "DeepChem's WeaveModel|To copy construct")
    for name in arguments.tables:
        table = {"popular": popular, "everything": everything}[name](arguments)
        print(table)
        before, start, rest = arguments.page.read_text().partition(f"<!-- {name} -->\n")
        old, end, after = rest.partition("<!-- end -->")
        kept = [line for line in old.splitlines() if line.startswith("|") and arguments.only]
        rows = {line.split("|")[1]: line for line in [*kept, *table.splitlines()]}
        text = "\n".join([*rows.values(), "", f"{describe_machine(arguments.device)}.", ""])
        arguments.page.write_text(before + start + text + end + after)


if __name__ == "__main__":
    main()
