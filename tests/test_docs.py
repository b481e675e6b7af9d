"""The code in the manual and in the tutorials runs, and the manual's links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import nbformat
import pytest

from dc_compile import cli
from dc_compile.cli.main import main
from dc_compile.families import FAMILIES
from tests.notebooks import TUTORIALS, executed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def name_of(path):
    return path.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_python(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    families = list(FAMILIES)
    try:
        names = runpy.run_path("page.py", run_name="page")
    finally:
        FAMILIES[:] = families
    assert hasattr(names["model"], "compile_status")


def test_the_commands_shown_are_valid():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(x, comments=True)[1:] for x in lines if x.startswith("dc-compile ")]
    assert len(commands) >= 3
    for name, *arguments in commands:
        with mock.patch.object(getattr(cli, name), "run") as run:
            assert main([name, *arguments]) == 0
        assert run.called


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        target = page.parent / file
        assert target.exists(), file
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), anchor


@pytest.mark.slow
@pytest.mark.parametrize("path", TUTORIALS, ids=name_of)
def test_tutorial(path, monkeypatch):
    """Each has assertions of its own, and is stored with its outputs."""
    monkeypatch.setenv("DC_COMPILE_SMALL_TUTORIALS", "1")
    for notebook in (nbformat.read(path, 4), executed(path)):
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
        assert sum(bool(cell.outputs) for cell in cells) >= 4
