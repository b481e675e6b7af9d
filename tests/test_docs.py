"""The code in the manual runs."""

import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_page(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    assert names["model"].compile_status.family == "dmpnn"


def test_tutorial():
    names = runpy.run_path(str(ROOT / "tutorials" / "dmpnn_on_freesolv.py"))
    assert names["gap"] < 1e-3
    assert names["model"].compile_status.deferred
