"""The steady state of each arm on each dataset, through `fit` and `predict`."""

import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

import common
import torch
from matplotlib.figure import Figure

import dc_compile
from dc_compile.kernels.ops import Kernels

EPOCHS = 3  # in one timed call of fit, which also packs the data and saves a checkpoint
PREDICTIONS = 3  # timed together


@dataclass
class Case:
    name: str
    data: object
    settings: dict
    times: dict = field(default_factory=dict)  # phase, then arm, then seconds of each round

    def median(self, phase, arm):
        return statistics.median(self.times[phase][arm])

    def ratios(self, phase, slow, fast):
        pairs = zip(self.times[phase][slow], self.times[phase][fast], strict=True)
        return [a / b for a, b in pairs]


def train(model, data):
    return common.seconds(lambda: model.fit(data, EPOCHS)) / EPOCHS


def predict(model, data):
    return common.seconds(lambda: [model.predict(data) for _ in range(PREDICTIONS)]) / PREDICTIONS


def start_chemprop(python, case):
    command = [python, Path(__file__).with_name("chemprop_arm.py")]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    job = {"smiles": list(case.data.ids), "y": case.data.y.tolist(), "epochs": EPOCHS}
    job |= {"batch_size": case.settings["batch_size"], "classification": "mode" in case.settings}
    print(json.dumps(job), file=worker.stdin)
    return worker


def ask(worker, phase):
    print(phase, file=worker.stdin, flush=True)
    return float(worker.stdout.readline()) / (EPOCHS if phase == "train" else 1)


def measure(case, arguments):
    arms = ["stock", "packed", *arguments.modes]
    models = {arm: common.model_for(arm, **case.settings) for arm in arms}
    worker = arguments.chemprop and start_chemprop(arguments.chemprop, case)
    for phase, work in [("train", train), ("predict", predict)]:
        jobs = {"chemprop": partial(ask, worker, phase)} if worker else {}
        jobs |= {arm: partial(work, model, case.data) for arm, model in models.items()}
        case.times[phase] = common.interleaved(jobs, arguments.rounds)
    if worker:
        worker.communicate()
    for mode in arguments.modes:
        assert models[mode].compile_status.compiled
        print(f"{case.name}, {mode}:", str(models[mode].compile_status).splitlines()[1], flush=True)


def run_torch_compile(case, folder, epochs):
    os.setsid()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    model = common.model_for("stock", **case.settings)
    model.model = torch.compile(model.model)
    for _ in range(3):
        epochs.put(common.seconds(lambda: model.fit(case.data, 1)))


def torch_compile_epochs(case, limit):
    """The seconds of the epochs, three at most, that `torch.compile(model.model)` ends in time."""
    context = multiprocessing.get_context("spawn")
    epochs, times = context.SimpleQueue(), []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        process = context.Process(target=run_torch_compile, args=(case, folder, epochs))
        process.start()
        process.join(limit)
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
        elif process.exitcode:
            raise RuntimeError("torch.compile(model.model) failed")
    while not epochs.empty():
        times.append(epochs.get())
    return times


def product_flops(work):
    """Of the dense matrix products that the packed path really does."""
    with mock.patch.object(Kernels, "matmul", autospec=True, side_effect=Kernels.matmul) as calls:
        work()
    return sum(2 * call.args[1].numel() * call.args[2].shape[1] for call in calls.call_args_list)


def best_product_rate(device):
    square = torch.randn(2048, 2048, device=device)
    names = ["torch", "onednn"] if device.type == "cpu" else ["torch"]
    products = [partial(Kernels(name).matmul, square, square) for name in names]
    return 2 * 2048**3 / min(common.seconds(product) for product in products * 10)


def report(cases, arguments):
    arms = list(cases[0].times["train"])
    pairs = [("stock", arm) for arm in arms if arm not in ("stock", "chemprop")]
    pairs += [(slow, arguments.modes[0]) for slow in ("packed", "chemprop") if slow in arms]
    pairs += [(arguments.modes[0], mode) for mode in arguments.modes[1:]]
    head = ["", *(case.name for case in cases)]
    rate = best_product_rate(arguments.device)
    for phase, title in [("train", "an epoch"), ("predict", "a prediction of the dataset")]:
        print(f"\nMilliseconds for {title}, and ratios: median (least-most) of the rounds.\n")
        rows = [[arm, *(common.spread(c.times[phase][arm], 1e3, 0) for c in cases)] for arm in arms]
        for slow, fast in pairs:
            ratios = [case.ratios(phase, slow, fast) for case in cases]
            cells = [common.spread(each, digits=1 if max(each) > 4 else 2) for each in ratios]
            rows.append([f"{fast} over {slow}", *cells])
        shares = []
        for case in cases:
            model = common.model_for("packed", **case.settings)
            call = partial(model.fit, nb_epoch=1) if phase == "train" else model.predict
            call(case.data)  # so that the check against stock is not counted
            flops = product_flops(partial(call, case.data))
            shares.append(f"{flops / case.median(phase, arguments.modes[0]) / rate:.0%}")
        common.print_table(head, [*rows, [f"share of {rate / 1e9:.0f} GFLOP/s", *shares]])


def plot(cases, path):
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    colours = {"stock": "#7f7f7f", "chemprop": "#009e73", "packed": "#e69f00"}
    for axes, phase in zip(figure.subplots(1, 2, sharey=True), ("train", "predict"), strict=True):
        arms = [arm for arm in [*colours, "default"] if arm in cases[0].times[phase]]
        for place, arm in enumerate(arms):
            bars = axes.barh(
                [row + (place - (len(arms) - 1) / 2) * 0.2 for row in range(len(cases))],
                [statistics.median(case.ratios(phase, "stock", arm)) for case in cases],
                height=0.19,
                color=colours.get(arm, "#0072b2"),
                label=arm if arm in colours else "compiled",
            )
            axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
        axes.set_yticks(range(len(cases)), [case.name for case in cases])
        axes.set(title=phase, xlabel="speed over stock DeepChem", ylim=(len(cases) - 0.5, -0.5))
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--hiv", type=Path, help="MoleculeNet's HIV.csv, for the HIV-2k case")
    parser.add_argument("--chemprop", help="the Python of an environment with chemprop 2.3.1")
    parser.add_argument("--modes", nargs="+", default=["default", "max-autotune"])
    parser.add_argument("--only", default="", help="the cases whose name holds this text")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--limit", type=int, default=120, help="seconds for torch.compile; 0 skips")
    arguments = parser.parse_args()

    freesolv, base = dc_compile.load_freesolv(), {"device": arguments.device}
    cases = [Case(f"FreeSolv, batch {n}", freesolv, base | {"batch_size": n}) for n in (1, 64)]
    if arguments.hiv:
        settings = base | {"batch_size": 64, "mode": "classification", "n_classes": 2}
        cases.append(Case("HIV-2k, batch 64", common.load_hiv(arguments.hiv, 2000), settings))
    cases = [case for case in cases if arguments.only in case.name]
    for case in cases:
        measure(case, arguments)
    report(cases, arguments)
    record = {case.name: dict(case.times) for case in cases}
    for case in cases if arguments.limit else ():
        epochs = record[case.name]["torch.compile"] = torch_compile_epochs(case, arguments.limit)
        ended = ", ".join(f"{value:.1f} s" for value in epochs) or "none"
        print(f"{case.name}: epochs of torch.compile(model.model) in {arguments.limit} s: {ended}")
    common.save(arguments, "matrix", record)
    plot(cases, arguments.out / "matrix.png")


if __name__ == "__main__":
    main()
