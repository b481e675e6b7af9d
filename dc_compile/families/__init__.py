"""The model families that have a packed path. Every other model takes the generic one."""

from __future__ import annotations

from typing import Any

from dc_compile.families.base import Family
from dc_compile.families.dmpnn import DmpnnFamily

FAMILIES: list[Family] = [DmpnnFamily()]


def family_of(model: Any) -> Family | None:
    return next((family for family in FAMILIES if isinstance(model, family.model_class)), None)
