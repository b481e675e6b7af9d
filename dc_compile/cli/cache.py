"""Show or clear the cache of compiled code."""

from __future__ import annotations

import argparse

from dc_compile.compiler import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")


def run(arguments: argparse.Namespace) -> None:
    usage = cache.usage()
    if arguments.action == "clear":
        cache.clear()
        total = sum(size for _, size in usage.values())
        print(f"Removed {total / 1e6:.1f} MB from {cache.location()}")
        return
    print(cache.location())
    for name, (files, size) in usage.items():
        print(f"  {name}: {files} files, {size / 1e6:.1f} MB")
    if cache.location().exists() and not cache.is_private(cache.location()):
        print("Not in use: others can write to this folder, or own it. Remove it to start anew.")
