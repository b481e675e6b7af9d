"""Predict for each row of a file of molecules with an exported model, and write a CSV."""

from __future__ import annotations

import argparse
from pathlib import Path

from dc_compile.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("export", type=Path, metavar="DIR", help="as train or export() wrote it")
    common.add_file(parser, labelled=False, required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="OUT.csv")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, help="local processes; default: one for each core")
    where.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to work on")
    parser.add_argument(
        "--compiler",
        action=argparse.BooleanOptionalAction,
        default="auto",
        help="use compiled code at once, or never; default: after a million rows",
    )


def run(arguments: argparse.Namespace) -> None:
    from dc_compile.data.tables.table import open_table
    from dc_compile.screening.export_format import FILE_NAME
    from dc_compile.screening.predictor import load_predictor
    from dc_compile.screening.screen import FAILURE, screen

    out = arguments.out
    predictor = load_predictor(arguments.export, compiler=arguments.compiler)
    if out.resolve() in (arguments.export.resolve(), (arguments.export / FILE_NAME).resolve()):
        raise ValueError(f"{out} is the export, and would be lost. Choose another --out.")
    if out.suffix.lower() in (".xlsx", ".gz", ".sdf", ".tsv"):
        raise ValueError(
            f"The output is plain comma-separated text. End --out in .csv, not {out.suffix}."
        )
    table = open_table(arguments.file, **common.file_options(arguments))
    common.require_writable(out.parent)
    where = {"jobs": arguments.jobs, "scheduler": arguments.scheduler}
    with common.progress("predicting", " rows") as bar:
        tally = screen(predictor, table, out, **where, advance=bar.update)
    failed = f" {tally.failed:,} failed: the column {FAILURE!r} says why." * bool(tally.failed)
    print(f"Wrote {tally.rows:,} rows to {out}.{failed}")
