"""Show the graphs, graph breaks and kernels that compiling a model gives."""

from __future__ import annotations

import argparse

from dc_compile.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_subject(parser, "explain-results", "explain.html")


def run(arguments: argparse.Namespace) -> None:
    model, data = common.model_and_data(arguments, arguments.model)
    from dc_compile.tools.explain import explain

    common.say("Compiling, which may take a minute ...")
    result = explain(model, data, backward=not arguments.predict, **common.compiling(arguments))
    print(result)
    result.to_html(arguments.out / "explain.html")
    print(f"\nThe nodes, pictures and code are in {arguments.out / 'explain.html'}")
