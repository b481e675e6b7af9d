"""Build and load our own C++: the kernels, and the packing. Torch and NumPy stand in for either."""

from __future__ import annotations

import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache as once
from pathlib import Path

import torch

from dc_compile.compiler import cache, hardware
from dc_compile.kernels import native, packing

_TORCH = Path(torch.__file__).parent
_FLAGS = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
_NEEDS = {
    native.SOURCE: ["-fopenmp", f"-I{_TORCH / 'include'}", f"-L{_TORCH / 'lib'}", "-ltorch_cpu"],
    packing.SOURCE: ["-ftree-vectorize", f"-I{sysconfig.get_path('include')}"],
}
_loading = threading.Lock()


def _build(source: Path) -> bytes:
    with tempfile.TemporaryDirectory(prefix="dc_compile-") as place:
        built = Path(place, "library.so")
        command = [hardware.cxx_name(), *_FLAGS, str(source), *_NEEDS[source], "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True)
        return built.read_bytes()


def _fetch(source: Path) -> Path | None:
    key = [source.read_bytes(), _FLAGS, sys.version, hardware.fingerprint()]
    try:
        return cache.fetch(source.stem, key, ".so", lambda: _build(source))
    except (OSError, subprocess.CalledProcessError):
        return None


@once
def _load() -> tuple[bool, packing.NativePacking | None]:
    if sys.platform != "linux" or "avx2" not in hardware.cpu_flags():
        return False, None
    with ThreadPoolExecutor() as pool:
        kernels, packer = pool.map(_fetch, _NEEDS)
    try:
        if kernels:
            native.register(kernels)
        return bool(kernels), packing.NativePacking(packer) if packer else None
    except OSError:  # such as a cache on a file system that forbids running code
        return False, None


def is_available() -> bool:
    """Whether the native kernels can be called. The first call builds and loads them."""
    with _loading:
        return _load()[0]


def native_packing() -> packing.NativePacking | None:
    with _loading:
        return _load()[1]
