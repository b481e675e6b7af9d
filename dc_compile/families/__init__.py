"""The model families that have a path of their own. Every other model takes the generic one."""

from __future__ import annotations

from typing import Any

from dc_compile.families.attentivefp import AttentiveFpFamily
from dc_compile.families.base import Family
from dc_compile.families.cnn import CnnFamily
from dc_compile.families.dmpnn import DmpnnFamily
from dc_compile.families.forward import ForwardFamily
from dc_compile.families.gat import GatFamily
from dc_compile.families.gcn import GcnFamily
from dc_compile.families.mpnn import MpnnFamily
from dc_compile.families.multitask import MultitaskFamily
from dc_compile.families.weave import WeaveFamily

FAMILIES: list[Family | ForwardFamily] = [
    AttentiveFpFamily(),
    CnnFamily(),
    DmpnnFamily(),
    GatFamily(),
    GcnFamily(),
    MpnnFamily(),
    MultitaskFamily(),
    WeaveFamily(),
]


def family_of(model: Any) -> Family | ForwardFamily | None:
    return next((family for family in FAMILIES if isinstance(model, family.model_class)), None)
