"""Keep DeepChem's notices out of a command's output."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def import_quietly() -> None:
    """Without the lines about optional packages."""
    with without_warnings():
        import deepchem  # noqa: F401
