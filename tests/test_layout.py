"""Imports point down the list of layers, and the lower ones know nothing of DeepChem."""

import ast
from pathlib import Path

import pytest

import dc_compile

PACKAGE = Path(dc_compile.__file__).parent
ABOVE = ["__main__", "__init__", "cli", "tools", "models", "mixin", "runtime", "families", "host"]
LAYERS = [
    *ABOVE,
    "deepchem",
    "screening",
    "compiler",
    "kernels",
    "data",
    "options",
    "status",
    "errors",
]


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
            layer = name.removeprefix("dc_compile.").partition(".")[0]
            if name.startswith(("dc_compile.", "deepchem")):
                yield layer


@pytest.mark.parametrize(
    "part", sorted(path.name for path in PACKAGE.glob("[a-z]*") if path.suffix != ".typed")
)
def test_imports_point_down(part):
    path = PACKAGE / part
    for file in path.rglob("*.py") if path.is_dir() else [path]:
        assert set(imported_layers(file)) <= set(LAYERS[LAYERS.index(path.stem) :]), file
