"""Arguments and preparations that several subcommands share."""

from __future__ import annotations

import argparse
import sys
import tempfile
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


def add_subject(parser: argparse.ArgumentParser, out: str, files: str) -> None:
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


def model_and_data(arguments: argparse.Namespace, name: str, seed: int = 0) -> tuple[Any, Any]:
    """A stock model at its default size, and FreeSolv featurized for it."""
    require_count("--batch-size", arguments.batch_size)
    require_writable(arguments.out)
    say("Loading DeepChem and the data ...")

    from dc_compile.host.imports import import_quietly

    import_quietly()
    from dc_compile.tools.examples import example

    settings = {"batch_size": arguments.batch_size, "device": device_of(arguments)}
    return example(name, seed, say, **settings)
