"""The entry point. A subcommand imports what is heavy only once it runs, so help is instant."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence

from dc_compile import __version__
from dc_compile.cli import benchmark, cache, doctor, explain, profile
from dc_compile.errors import CompileError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="dc-compile", description="Make DeepChem's PyTorch models faster."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (benchmark, explain, profile, doctor, cache):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    parsed = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
            parsed.run(parsed)
    except (CompileError, ModuleNotFoundError, OSError, ValueError) as error:
        print(f"dc-compile: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dc-compile: interrupted", file=sys.stderr)
        return 130
    return 0
