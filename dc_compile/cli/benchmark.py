"""Train DMPNN on FreeSolv as stock DeepChem, packed and compiled, and compare the times."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from dc_compile.options import PRECISIONS, require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch-size", type=int, default=1, help="default: 1, as in DeepChem")
    parser.add_argument("--epochs", type=int, default=20, help="default: 20")
    parser.add_argument("--backend", help="one of torch's; default: inductor")
    parser.add_argument("--mode", help="such as reduce-overhead or max-autotune")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    parser.add_argument("--seed", type=int, default=0, help="of weights, split and batches")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("benchmark-results"),
        help="the folder for benchmark.json and benchmark.png; default: benchmark-results",
    )


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"Cannot write to {folder} ({error.strerror}). Choose another --out."
        ) from None


def run(arguments: argparse.Namespace) -> None:
    require_count("--epochs", arguments.epochs)
    require_count("--batch-size", arguments.batch_size)
    if not 0 <= arguments.seed < 2**31:
        raise ValueError(f"--seed={arguments.seed} is not valid. Use 0 to {2**31 - 1}.")
    _require_writable(arguments.out)
    print("Loading DeepChem and FreeSolv ...", file=sys.stderr)

    from dc_compile.host.imports import import_quietly

    import_quietly()
    import torch

    import dc_compile.tools.plot  # so that a missing matplotlib is reported before the long part

    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("torch finds no CUDA device. Use --device cpu.")
    torch.manual_seed(arguments.seed)
    device = torch.device(arguments.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    model = dc_compile.models.DMPNNModel(batch_size=arguments.batch_size, device=device)
    model.compile(
        backend=arguments.backend, mode=arguments.mode, precision=arguments.precision, defer=False
    )
    data = dc_compile.load_freesolv()
    result = dc_compile.benchmark(model, data, epochs=arguments.epochs, seed=arguments.seed)
    print(result)
    print("The data is FreeSolv, so the RMSE is in kcal/mol.")
    result.to_json(arguments.out / "benchmark.json")
    result.plot(arguments.out / "benchmark.png")
    print(f"Wrote {arguments.out / 'benchmark.json'} and {arguments.out / 'benchmark.png'}")
