"""Say which backends, modes and precisions work on this machine, and how to get the others."""

from __future__ import annotations

import argparse

from dc_compile.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    from dc_compile.compiler import hardware
    from dc_compile.tools.doctor import examine

    device = common.device_of(arguments)
    print(hardware.describe(device))
    print("Each backend, mode and precision is proved by compiling and running a tiny function.\n")
    for check in examine(device):
        line = f"{'yes' if check.works else 'NO':4}{check.name:44}{check.remark}"
        print(line.rstrip(), flush=True)
