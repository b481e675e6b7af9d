"""Train DMPNN as stock DeepChem, packed and compiled, and compare the times."""

from __future__ import annotations

import argparse
from importlib import import_module

from dc_compile.cli import common
from dc_compile.options import require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_file(parser, labelled=True, required=False)
    parser.add_argument("--batch-size", type=int, default=1, help="default: 1, as in DeepChem")
    parser.add_argument("--epochs", type=int, default=20, help="default: 20")
    common.add_compiling(parser)
    parser.add_argument("--seed", type=int, default=0, help="of weights, split and batches")
    common.add_out(parser, "benchmark-results", "benchmark.json, .png and .html")


def run(arguments: argparse.Namespace) -> None:
    require_count("--epochs", arguments.epochs)
    common.require_seed(arguments.seed)
    import_module("dc_compile.tools.plot")  # so that a missing matplotlib is reported at once
    model, data = common.model_and_data(arguments, "dmpnn", arguments.seed)
    from dc_compile.tools.benchmark import benchmark

    model.compile(**common.compiling(arguments), defer=False)
    result = benchmark(model, data, epochs=arguments.epochs, seed=arguments.seed)
    print(result)
    if not arguments.file:
        print("The data is FreeSolv, so the RMSE is in kcal/mol.")
    result.to_json(arguments.out / "benchmark.json")
    result.plot(arguments.out / "benchmark.png")
    result.to_html(arguments.out / "benchmark.html")
    print(f"Wrote benchmark.json, benchmark.png and benchmark.html to {arguments.out}")
