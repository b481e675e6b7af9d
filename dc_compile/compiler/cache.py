"""Built code, kept between runs in a folder that only its owner can touch.

An entry's name holds the digest of its key and of its content. It appears by an atomic rename, so
whatever goes wrong, a reader finds a whole entry or none.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

PROGRAMS, INDUCTOR = "programs", "inductor"
_LONGEST_BUILD_SECONDS = 600


def location() -> Path:
    return platformdirs.user_cache_path("dc_compile")


def is_private(path: Path) -> bool:
    """Whether nobody else can have put anything in this folder."""
    if not hasattr(os, "geteuid"):
        return True
    facts = path.stat()
    return facts.st_uid == os.geteuid() and not facts.st_mode & 0o022


def folder(name: str) -> Path | None:
    """A part of the cache, or None where there is no place that can be trusted."""
    root = location()
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        if not is_private(root):
            return None
        if root.stat().st_mode & 0o077:
            root.chmod(0o700)
        (root / name).mkdir(0o700, exist_ok=True)
    except OSError:
        return None
    return root / name


def scratch_folder() -> Path:
    """A private folder that lasts as long as this process."""
    path, owner = Path(tempfile.mkdtemp(prefix="dc_compile-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(path, ignore_errors=True)

    return path


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _find(place: Path, stem: str) -> Path | None:
    for path in sorted(place.glob(f"{stem}-*")):
        with suppress(OSError):
            if path.stem == f"{stem}-{digest(path.read_bytes())}":
                return path
            path.unlink()
    return None


def _store(place: Path, stem: str, suffix: str, content: bytes) -> Path:
    partial = place / f"{stem}.{os.getpid()}.partial"
    try:
        for abandoned in place.glob(f"{stem}.*.partial"):
            abandoned.unlink()
        partial.write_bytes(content)
        return partial.replace(place / f"{stem}-{digest(content)}{suffix}")
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _turn_to_build(place: Path, stem: str) -> Iterator[None]:
    """The lock only saves work, so a folder that cannot be locked does without."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(place / f"{stem}.lock", timeout=_LONGEST_BUILD_SECONDS))
        yield


def fetch(kind: str, key: object, suffix: str, build: Callable[[], bytes]) -> Path:
    """The file for `key`, which is compared by its `repr`. Builds it unless it is there, whole."""
    stem = f"{kind}-{digest(repr(key).encode())}"
    place = folder(PROGRAMS)
    if place is None:
        return _store(scratch_folder(), stem, suffix, build())
    if found := _find(place, stem):
        return found
    with _turn_to_build(place, stem):
        if found := _find(place, stem):
            return found
        content = build()
        try:
            return _store(place, stem, suffix, content)
        except OSError:
            return _store(scratch_folder(), stem, suffix, content)


def usage() -> dict[str, tuple[int, int]]:
    """The number of files and of bytes in each part."""
    found = {}
    for name in (PROGRAMS, INDUCTOR):
        sizes = []
        for path in (location() / name).rglob("*"):
            with suppress(OSError):
                if path.is_file() and path.suffix != ".lock":
                    sizes.append(path.stat().st_size)
        found[name] = (len(sizes), sum(sizes))
    return found


def clear() -> None:
    for name in (PROGRAMS, INDUCTOR):
        with suppress(FileNotFoundError):
            shutil.rmtree(location() / name)
