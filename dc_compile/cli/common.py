"""Arguments and preparations that several subcommands share."""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from dc_compile.options import PRECISIONS, require_count

MODELS = ("dmpnn", "gcn", "gat", "attentivefp", "mpnn", "weave", "multitask")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")


def add_compiling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", help="one of torch's; default: inductor")
    parser.add_argument("--mode", help="such as reduce-overhead or max-autotune")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    add_device(parser)


def add_file(parser: argparse.ArgumentParser, *, labelled: bool, required: bool) -> None:
    kinds = "CSV, TSV, SMI, SDF or xlsx, or a gzip of a text format"
    text, count = (kinds, None) if required else (f"{kinds}; default: FreeSolv", "?")
    parser.add_argument("file", type=Path, nargs=count, metavar="FILE", help=text)
    if labelled:
        parser.add_argument(
            "--target",
            action="append",
            default=[],
            metavar="COLUMN",
            help="a column of labels, by name or by number from 1; repeat it for several",
        )
        parser.add_argument(
            "--task",
            choices=["regression", "classification"],
            help="default: classification if all labels are 0 or 1",
        )
    group = parser.add_argument_group("reading the file", "Each is found if it is not given.")
    group.add_argument("--smiles", metavar="COLUMN", help="by name or by number from 1")
    group.add_argument("--header", type=int, metavar="ROW", help="its number, or 0 for none")
    group.add_argument("--delimiter", help='one character, or "tab"')
    group.add_argument("--encoding", help="such as cp1250")
    group.add_argument("--sheet", help="of a workbook")
    if labelled:
        group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help='"." or ","')


def add_subject(parser: argparse.ArgumentParser, out: str, files: str) -> None:
    add_file(parser, labelled=True, required=False)
    parser.add_argument("--model", choices=MODELS, default="dmpnn", help="default: dmpnn")
    parser.add_argument("--batch-size", type=int, default=64, help="default: 64")
    parser.add_argument("--predict", action="store_true", help="look at predict, and not at fit")
    add_compiling(parser)
    add_out(parser, out, files)


def add_out(parser: argparse.ArgumentParser, default: str, files: str) -> None:
    text = f"the folder for {files}; default: {default}"
    parser.add_argument("--out", type=Path, default=Path(default), help=text)


def compiling(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("backend", "mode", "precision")}


def device_of(arguments: argparse.Namespace) -> Any:
    import torch

    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("torch finds no CUDA device. Use --device cpu.")
    return torch.device(arguments.device or ("cuda" if torch.cuda.is_available() else "cpu"))


def require_seed(seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise ValueError(f"--seed={seed} is not valid. Use 0 to {2**31 - 1}.")


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"Cannot write to {folder} ({error.strerror}). Choose another --out."
        ) from None


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress(title: str, unit: str, total: int | None = None) -> Any:
    """Silent for short work, and sparing in a log."""
    from tqdm import tqdm

    pause = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=title, unit=unit, total=total, delay=1, mininterval=pause, maxinterval=30)


def file_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("smiles", "header", "delimiter", "encoding", "sheet")
    return {name: getattr(arguments, name) for name in names}


def check_file(arguments: argparse.Namespace) -> None:
    """Report a wrong name or column before DeepChem has taken seconds to load."""
    from dc_compile.data.tables.layout import place_of
    from dc_compile.data.tables.table import open_table

    with warnings.catch_warnings(action="ignore"):  # they come when the file is read
        table = open_table(arguments.file, targets=arguments.target, **file_options(arguments))
    if not arguments.target:
        names = ", ".join(map(repr, table.names[:40]))
        raise ValueError(f"Name the column of labels with --target. The file has: {names}.")
    for target in arguments.target:
        place_of(target, table.layout)


def load_deepchem() -> None:
    from dc_compile.host.imports import import_quietly

    say("Loading DeepChem ...")
    import_quietly()


def read_file(arguments: argparse.Namespace, featurizer: Any = None) -> Any:
    from dc_compile.tools.read_molecules import read_molecules

    options = {"targets": arguments.target, "decimal": arguments.decimal, "progress": True}
    return read_molecules(
        arguments.file, featurizer=featurizer, **options, **file_options(arguments)
    )


def model_and_data(arguments: argparse.Namespace, name: str, seed: int = 0) -> tuple[Any, Any]:
    """A stock model at its default size, and the file or else FreeSolv, featurized for it."""
    require_count("--batch-size", arguments.batch_size)
    if arguments.file:
        check_file(arguments)
    elif arguments.target:
        raise ValueError("--target names a column of a file. Give the file too.")
    require_writable(arguments.out)
    load_deepchem()
    from dc_compile.tools import examples, training

    device, featurizer = device_of(arguments), examples.featurizer_for(name)
    if arguments.file:
        data = read_file(arguments, featurizer)
        classes = training.count_classes(data, arguments.task)
    else:
        data, classes = examples.freesolv(featurizer, say), 0
    settings = {"batch_size": arguments.batch_size, "device": device}
    return examples.model_for(name, data.y.shape[1], classes, seed, **settings), data
