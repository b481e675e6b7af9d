"""An FX graph as an SVG, through Graphviz."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from dc_compile.tools.document import printable

_COLOURS = {"placeholder": "#e8e8e8", "output": "#fbe3b0"}
_MOST_NODES = 600  # Graphviz takes minutes over thousands


def missing_tool() -> str | None:
    if find_spec("pydot") is None:
        return 'Graph pictures need pydot. Run `pip install pydot` (the "examples" extra).'
    if shutil.which("dot") is None:
        return (
            "Graph pictures need Graphviz. Run `apt install graphviz`, `brew install graphviz` or "
            "`conda install graphviz`."
        )
    return None


def _label(*lines: str) -> str:
    """Quoted for the DOT language, in which a backslash and an ampersand mean something too."""
    table = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " "})
    return '"' + "\\n".join(printable(line)[:60].translate(table) for line in lines if line) + '"'


def draw(nodes: Sequence[Any]) -> bytes:
    if problem := missing_tool():
        raise ModuleNotFoundError(problem)
    import pydot

    used = {name for node in nodes for name in node.inputs}
    shown = [node for node in nodes if node.kind != "placeholder" or node.name in used]
    picture = pydot.Dot(graph_type="digraph", ranksep=0.25, nodesep=0.2, fontname="sans-serif")
    if len(shown) > _MOST_NODES:
        picture.set("label", f"The first {_MOST_NODES} of {len(shown)} nodes")
    picture.set_node_defaults(
        shape="box", style='"rounded,filled"', fontname="sans-serif", fontsize=10, height=0.3
    )
    numbers = {node.name: str(number) for number, node in enumerate(shown[:_MOST_NODES])}
    for node in shown[:_MOST_NODES]:
        title = node.name[-40:] if node.kind in _COLOURS else node.target
        colour = _COLOURS.get(node.kind, "#cfe5f3")
        label = _label(title, node.result)
        picture.add_node(pydot.Node(numbers[node.name], label=label, fillcolor=colour))
        for name in node.inputs:
            picture.add_edge(pydot.Edge(numbers[name], numbers[node.name], arrowsize=0.6))
    svg: Any = picture.create(format="svg", encoding="utf-8")  # bytes, whatever its stub says
    return svg
