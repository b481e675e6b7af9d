"""Build and load `kernels/native.cpp`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import cache as once
from pathlib import Path

import torch

from dc_compile.compiler import cache, hardware
from dc_compile.kernels import native

_FLAGS = [
    "-std=c++17",
    "-O2",
    "-march=native",
    "-ffp-contract=fast",
    "-fopenmp",
    "-shared",
    "-fPIC",
]


def build(flags: list[str]) -> bytes:
    home = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory(prefix="dc_compile-") as place:
        built = Path(place, "native.so")
        command = [hardware.cxx_name(), *flags, f"-I{home / 'include'}", str(native.SOURCE)]
        command += [f"-L{home / 'lib'}", "-ltorch_cpu", "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True)
        return built.read_bytes()


@once
def is_available() -> bool:
    """Whether the native kernels can be called. The first call builds and loads them."""
    if sys.platform != "linux" or "avx2" not in hardware.cpu_flags():
        return False
    key = [native.SOURCE.read_bytes(), _FLAGS, hardware.fingerprint()]
    try:
        native.register(cache.fetch("native", key, ".so", lambda: build(_FLAGS)))
    except (OSError, subprocess.CalledProcessError):
        return False
    return True
