"""Run the tutorials. As a script, it runs them at full size and stores their outputs."""

import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

TUTORIALS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))


def executed(path):
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"record_timing": False, "coalesce_streams": True, "timeout": 900}
        NotebookClient(notebook, resources={"metadata": {"path": folder}}, **settings).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # DeepChem's notices, and warnings with local paths
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or TUTORIALS):
        nbformat.write(executed(path), path)
