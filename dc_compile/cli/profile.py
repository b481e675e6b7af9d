"""Show where a model's time goes, stock beside compiled."""

from __future__ import annotations

import argparse

from dc_compile.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_subject(parser, "profile-results", "profile.html, the traces and the cProfile files")


def run(arguments: argparse.Namespace) -> None:
    model, data = common.model_and_data(arguments, arguments.model)
    from dc_compile.tools.profile import profile

    common.say("Measuring ...")
    result = profile(model, data, backward=not arguments.predict, **common.compiling(arguments))
    print(result)
    result.to_html(arguments.out / "profile.html")
    names = ", ".join(path.name for path in result.save(arguments.out))
    print(f"\nWrote profile.html, {names} to {arguments.out}")
