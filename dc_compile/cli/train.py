"""Train a DMPNN on a file of molecules, and export it."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

from dc_compile.cli import common
from dc_compile.options import require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_file(parser, labelled=True, required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the export")
    parser.add_argument("--epochs", type=int, default=100, help="default: 100")
    parser.add_argument("--batch-size", type=int, default=32, help="default: 32")
    parser.add_argument(
        "--learning-rate", type=float, default=3e-3, help="its peak; default: 0.003"
    )
    parser.add_argument(
        "--split",
        choices=["random", "scaffold"],
        default="random",
        help="80/10/10; default: random",
    )
    parser.add_argument("--seed", type=int, default=0, help="of split, weights and batches")
    common.add_device(parser)


def _picture(trained: Any, tasks: list[str]) -> dict[str, bytes]:
    try:
        from dc_compile.tools import plot
    except ModuleNotFoundError as missing:
        common.say(f"warning: there is no plot. {missing}")
        return {}
    name, draw = ("roc.png", plot.of_roc) if trained.classes else ("parity.png", plot.of_parity)
    return {name: plot.as_png(draw(trained.outcomes, tasks))}


def _print_scores(trained: Any, tasks: list[str]) -> None:
    from dc_compile.tools.document import Table, aligned

    rows = [
        [
            task,
            part,
            len(each.truth),
            *("-" if v is None else f"{v:.4g}" for v in each.scores.values()),
        ]
        for part, outcomes in trained.outcomes.items()
        for task, each in zip(tasks, outcomes, strict=True)
    ]
    names = trained.outcomes["test"][0].scores
    print(aligned(Table(["target", "part", "rows", *names], rows, words=2)))


def run(arguments: argparse.Namespace) -> None:
    require_count("--epochs", arguments.epochs)
    require_count("--batch-size", arguments.batch_size)
    common.require_seed(arguments.seed)
    if not 0 < arguments.learning_rate < math.inf:
        raise ValueError(
            f"--learning-rate={arguments.learning_rate} is not valid. Use one above 0."
        )
    common.check_file(arguments)
    common.require_writable(arguments.out)
    common.load_deepchem()
    import deepchem as dc

    from dc_compile.data.files import write_whole
    from dc_compile.tools import training
    from dc_compile.tools.export import export

    device, data = common.device_of(arguments), common.read_file(arguments)
    tasks = list(data.tasks)
    if len(set(tasks)) < len(tasks):
        raise ValueError("Two targets have one name. Rename a column.")
    if len(unlabelled := data.rows[~data.w.any(axis=1)]):
        rows = ", ".join(map(str, unlabelled[:50])) + " ..." * (len(unlabelled) > 50)
        common.say(f"warning: {len(unlabelled)} rows have no label, and are not used: {rows}")
    recipe = training.Recipe(arguments.epochs, arguments.batch_size, arguments.learning_rate)
    settings = {name: getattr(arguments, name) for name in ("task", "split", "seed")}
    with common.progress("training", " epochs", arguments.epochs) as bar:
        trained = training.train(data, recipe, **settings, device=device, advance=bar.update)
    record = {
        "format_version": 1,
        **settings,
        "task": "classification" if trained.classes else "regression",
        "epochs": arguments.epochs,
        "kept_epoch": trained.kept_epoch,
        "scores": {
            part: {task: each.scores for task, each in zip(tasks, outcomes, strict=True)}
            for part, outcomes in trained.outcomes.items()
        },
        "rows": {part: sorted(data.rows[rows].tolist()) for part, rows in trained.rows.items()},
        "left_out": [each._asdict() for each in data.left_out],
    }
    files = {"metrics.json": json.dumps(record, indent=1).encode(), **_picture(trained, tasks)}
    featurizer = dc.feat.DMPNNFeaturizer()
    export(
        trained.model,
        arguments.out,
        featurizer=featurizer,
        tasks=tasks,
        transformers=trained.transformers,
    )
    for name, content in files.items():
        write_whole(arguments.out / name, content)
    print(
        f"Trained a {record['task']} on {len(trained.rows['train'])} rows, and kept epoch "
        f"{trained.kept_epoch} of {arguments.epochs}.\n"
    )
    _print_scores(trained, tasks)
    print(f"\nWrote model.zip, {', '.join(files)} to {arguments.out}")
