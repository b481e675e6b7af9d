"""Import DeepChem without its notices about optional packages."""

from __future__ import annotations

import logging


def import_quietly() -> None:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        import deepchem  # noqa: F401
    finally:
        logging.disable(before)
