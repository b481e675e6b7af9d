"""What `explain()` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dc_compile.compiler.generated import Kernel
from dc_compile.tools import graph_picture
from dc_compile.tools.document import (
    Block,
    Code,
    Document,
    Folded,
    Heading,
    Picture,
    Table,
    Text,
    aligned,
)


class Node(NamedTuple):
    name: str
    kind: str  # FX's opcode
    target: str
    inputs: tuple[str, ...]
    result: str  # the type and the shape, with symbols for sizes that vary


@dataclass(frozen=True, repr=False)
class Graph:
    """An FX graph as Dynamo captured it. It prints as its node table."""

    nodes: tuple[Node, ...]
    code: str

    @property
    def operations(self) -> int:
        return sum(node.kind.startswith("call") for node in self.nodes)

    def svg(self) -> str:
        """Raises ModuleNotFoundError, which says what to install, without pydot or Graphviz."""
        return graph_picture.draw(self.nodes).decode()

    def _table(self) -> Table:
        rows = [(*node[:3], ", ".join(node.inputs), node.result) for node in self.nodes]
        return Table(["node", "kind", "target", "inputs", "result"], rows, words=5)

    def __repr__(self) -> str:
        return aligned(self._table())


@dataclass(frozen=True)
class Finding:
    """A graph break, or a recompilation."""

    reason: str
    file: str
    line: int
    source: str


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@dataclass(frozen=True, repr=False)
class Explanation(Document):
    name: str
    work: str
    path: str  # a family's name, "generic", or "torch.compile" for a module or a function
    reasons: tuple[str, ...]  # why that path
    graphs: tuple[Graph, ...]
    breaks: tuple[Finding, ...]
    recompiles: tuple[Finding, ...]
    kernels: tuple[Kernel, ...]
    generated_code: tuple[str, ...]  # Inductor's module for each forward and each backward

    def _title(self) -> str:
        return f"What the compiler makes of {self.name}: {self.work}"

    def _blocks(self) -> list[Block]:
        fused = [kernel for kernel in self.kernels if kernel.language != "library"]
        counts = [
            _count(len(self.graphs), "graph"),
            _count(len(self.breaks), "graph break"),
            _count(len(self.recompiles), "recompilation"),
            _count(len(fused), "generated kernel"),
        ]
        blocks: list[Block] = [Text(", ".join(counts) + "."), Heading(f"Path: {self.path}")]
        blocks += map(Text, self.reasons)
        for title, findings in [("Graph breaks", self.breaks), ("Recompilations", self.recompiles)]:
            blocks += [Heading(title)] * bool(findings)
            for each in findings:
                blocks += [Text(each.reason), Code(f"{each.file}:{each.line}\n{each.source}")]
        return blocks + self._graph_blocks() + self._kernel_blocks()

    def _graph_blocks(self) -> list[Block]:
        if not self.graphs:
            return []
        rows = [
            (number, sum(node.kind == "placeholder" for node in graph.nodes), graph.operations)
            for number, graph in enumerate(self.graphs)
        ]
        blocks: list[Block] = [Heading("Graphs"), Table(["graph", "inputs", "operations"], rows)]
        missing = graph_picture.missing_tool()
        blocks += [Text(missing)] if missing else []
        for number, graph in enumerate(self.graphs):
            title = f"Graph {number}"
            if not missing:
                picture = Picture(title, partial(graph_picture.draw, graph.nodes))
                small = len(graph.nodes) <= 40 and not number
                blocks.append(picture if small else Folded(f"{title}: picture", [picture]))
            blocks.append(Folded(f"{title}: nodes", [graph._table()]))
            blocks.append(Folded(f"{title}: Python", [Code(graph.code)]))
        return blocks

    def _kernel_blocks(self) -> list[Block]:
        if not self.kernels:
            return []
        numbered = list(enumerate(self.kernels))
        rows = [(n, k.direction, k.language, ", ".join(k.operations), k.calls) for n, k in numbered]
        table = Table(["kernel", "pass", "code", "operations in it", "calls"], rows, words=4)
        generated = [Folded(f"{n}: {k.name}", [Code(k.code)]) for n, k in numbered if k.code]
        modules = [Folded(f"Module {n}", [Code(c)]) for n, c in enumerate(self.generated_code)]
        code = [Folded("Generated code", generated), Folded("Whole modules", modules)]
        return [Heading("Kernels"), table, *code]
