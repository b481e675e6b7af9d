"""Where Inductor keeps its own files. It reads one environment variable, for the whole process."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from dc_compile.compiler import cache

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def _is_whole_library(path: Path) -> bool:
    """Loading a truncated library kills the process. ELF ends with its table of sections."""
    with path.open("rb") as file:
        header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return False
    start, entry_size, entries = struct.unpack_from("=Q10xHH", header, 40)
    return bool(start + entry_size * entries <= path.stat().st_size)


@once
def adopt() -> None:
    """Move Inductor out of the shared temporary folder, unless the user has chosen a place."""
    # Importing Dynamo writes the default into the variable, so that value is nobody's choice.
    if os.environ.get(_VARIABLE, "") not in ("", os.path.abspath(default_cache_dir())):
        return
    place = cache.folder(cache.INDUCTOR)
    if place is None or not os.access(place, os.W_OK):
        place = cache.scratch_folder()
    for library in place.glob("*/*.so") if Path("/proc").is_dir() else ():
        with suppress(OSError):
            if not _is_whole_library(library):
                library.unlink()
    os.environ[_VARIABLE] = str(place)


def abandon() -> bool:
    """After a failure, go on in an empty folder. False if the folder in use is not our cache."""
    from torch._inductor.utils import clear_caches

    place = cache.location() / cache.INDUCTOR
    if os.environ.get(_VARIABLE) != str(place):
        return False
    shutil.rmtree(place, ignore_errors=True)
    os.environ[_VARIABLE] = str(cache.scratch_folder())
    clear_caches()
    return True


def headers_are_private() -> bool:
    """Inductor keeps precompiled headers in its default folder, whatever the variable says."""
    try:
        Path(default_cache_dir()).mkdir(0o700, exist_ok=True)
        return cache.is_private(Path(default_cache_dir()))
    except OSError:
        return False


@contextmanager
def throwaway() -> Iterator[Path]:
    """An empty folder for one ahead-of-time build, so that no leftover can spoil it."""
    adopt()
    before = os.environ[_VARIABLE]
    with tempfile.TemporaryDirectory(prefix="dc_compile-") as place:
        os.environ[_VARIABLE] = place
        try:
            yield Path(place)
        finally:
            os.environ[_VARIABLE] = before
