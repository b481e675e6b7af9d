"""The entry point. A subcommand imports what is heavy only once it runs, so help is instant."""

from __future__ import annotations

import argparse
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dc_compile import __version__
from dc_compile.cli import benchmark, cache, doctor, explain, predict, profile, train
from dc_compile.errors import CompileError
from dc_compile.tools.document import printable


def _tell(message: str) -> None:
    """On one line, with options named as flags."""
    flagged = re.sub(r"the `(\w+)` option", r"--\1", message)
    print(printable(flagged).replace("\n", " "), file=sys.stderr)


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """A job queue ends a process with SIGTERM, which would leave a partial file behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="dc-compile", description="Make DeepChem's PyTorch models faster."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (train, predict, benchmark, explain, profile, doctor, cache):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    parsed = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings(), _ending_cleanly():
            warnings.showwarning = lambda text, *_, **__: _tell(f"warning: {text}")
            parsed.run(parsed)
    except (CompileError, ModuleNotFoundError, OSError, ValueError) as error:
        _tell(f"dc-compile: error: {error}")
        return 1
    except KeyboardInterrupt:
        print("dc-compile: interrupted", file=sys.stderr)
        return 130
    return 0
