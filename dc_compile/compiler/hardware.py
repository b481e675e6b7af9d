"""What this machine offers: its CPU, its C++ compiler, its narrow number formats."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from functools import cache
from pathlib import Path

import torch


@cache
def _cpu_fields() -> dict[str, str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first_core = list(iter(lambda: lines.readline().strip(), ""))
    except OSError:
        return {}
    return {
        name.strip(): value.strip() for name, _, value in (x.partition(":") for x in first_core)
    }


def cpu_name() -> str:
    return _cpu_fields().get("model name") or platform.processor() or platform.machine()


def describe(device: torch.device) -> str:
    threads = torch.get_num_threads()
    name = f"{cpu_name()}, {threads} thread{'s' * (threads > 1)}"
    if device.type == "cuda":
        name = f"{torch.cuda.get_device_name(device)}; {name}"
    return f"{name}; torch {torch.__version__}"


def cpu_flags() -> list[str]:
    return sorted((_cpu_fields().get("flags") or _cpu_fields().get("Features", "")).split())


def onednn_is_faster() -> bool:
    """MKL, torch's default, leaves AVX-512 unused on AMD's processors. oneDNN uses it."""
    return (
        _cpu_fields().get("vendor_id") == "AuthenticAMD"
        and "avx512f" in cpu_flags()
        and has_onednn()
    )


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available())


def speeds_up(precision: str, device: torch.device) -> bool:
    """Whether the hardware multiplies matrices in this precision natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= (8 if precision == "bfloat16" else 7)
    wanted = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"amx_fp16", "asimdhp"}}
    return not wanted[precision].isdisjoint(cpu_flags())


def cxx_name() -> str:
    """The C++ compiler that Inductor will call."""
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return os.environ.get("CXX") or usual


def find_cxx() -> str | None:
    return shutil.which(cxx_name())


def fingerprint() -> list[object]:
    """All of the machine that built code depends on."""
    cxx = Path(find_cxx() or sys.executable).resolve()
    versions = [torch.__version__, torch.version.git_version, platform.libc_ver()]
    return [*versions, platform.machine(), cpu_name(), cpu_flags(), str(cxx), cxx.stat().st_mtime]
