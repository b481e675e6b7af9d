"""Where Inductor keeps its own files. It reads one environment variable, for the whole process."""

from __future__ import annotations

import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache as once
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from dc_compile.compiler import cache

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def _is_whole_library(path: Path) -> bool:
    """Loading a library whose segments reach beyond its file kills the process."""
    content = path.read_bytes()
    try:
        table, entry_size, entries = struct.unpack_from("=Q14xHH", content, 32)  # of 64-bit ELF
        segments = [
            struct.unpack_from("=8xQ16xQ", content, table + number * entry_size)
            for number in range(entries)
        ]
    except (struct.error, OverflowError):
        return False
    return content.startswith(b"\x7fELF") and all(sum(each) <= len(content) for each in segments)


@once
def adopt() -> None:
    """Move Inductor out of the shared temporary folder, unless the user has chosen a place."""
    # Importing Dynamo writes the default into the variable, so that value is nobody's choice.
    default = os.path.abspath(default_cache_dir())
    if os.environ.get(_VARIABLE, default) != default:
        return
    place = cache.folder(cache.INDUCTOR)
    if place is None or not os.access(place, os.W_OK):
        place = cache.scratch_folder()
    for library in place.glob("*/*.so") if sys.platform == "linux" else ():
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
