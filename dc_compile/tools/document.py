"""A result as a list of blocks, which prints in a terminal and renders as HTML."""

from __future__ import annotations

import base64
import os
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from dc_compile.data.files import write_whole


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str


class Table(NamedTuple):
    head: Sequence[str]
    rows: Sequence[Sequence[object]]
    words: int = 1  # how many columns, from the left, hold words and not figures


class Code(NamedTuple):
    text: str


class Picture(NamedTuple):
    """Drawn only for HTML. `draw` raises ModuleNotFoundError with what to install."""

    title: str
    draw: Callable[[], bytes]  # an SVG


class Folded(NamedTuple):
    """Closed in HTML, and left out in a terminal."""

    title: str
    blocks: Sequence[Block]


Block = Heading | Text | Table | Code | Picture | Folded

_STYLE = """
.dc-compile {font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: auto; padding: 0 1em}
.dc-compile h1 {font-size: 1.5em}
.dc-compile h2 {font-size: 1.15em; margin: 1.4em 0 .4em; border-bottom: 1px solid #8884}
.dc-compile h1, .dc-compile p, .dc-compile td.words {overflow-wrap: anywhere}
.dc-compile p {margin: .4em 0}
.dc-compile table {border-collapse: collapse; margin: .6em 0; font-variant-numeric: tabular-nums}
.dc-compile th, .dc-compile td {padding: .15em .7em; text-align: right; vertical-align: top;
  border-bottom: 1px solid #8883}
.dc-compile .words {text-align: left; min-width: 6em}
.dc-compile pre {background: #8881; padding: .7em; overflow: auto; max-height: 36em;
  font-size: 13px}
.dc-compile summary {cursor: pointer; color: #0072b2; margin: .3em 0}
.dc-compile details > :not(summary) {margin-left: 1.2em}
.dc-compile .picture {overflow: auto; max-height: 50em}
.dc-compile img {max-width: 100%; background: white}
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def printable(value: object) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], str(value)
    )


def aligned(table: Table) -> str:
    rows = [
        [printable(cell).replace("\n", " ") for cell in row] for row in [table.head, *table.rows]
    ]
    rows = [[c if len(c) <= 72 else c[:69] + "..." for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if number < table.words else str.rjust for number in range(len(widths))]
    return "\n".join(
        "  ".join(
            pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def _as_text(block: Block) -> list[str]:
    match block:
        case Heading(text):
            return ["", printable(text), "-" * len(text)]
        case Text(text):
            return textwrap.wrap(
                printable(text), 100, break_long_words=False, break_on_hyphens=False
            )
        case Table():
            return [aligned(block)]
        case Code(text):
            return [textwrap.indent(printable(text), "    ")]
    return []


def _escaped(value: object) -> str:
    # A notebook would read text between two dollar signs as a formula.
    return escape(printable(value)).replace("$", "<span>$</span>")


def _row(cells: Sequence[object], tag: str, words: int) -> str:
    kinds = [' class="words"' * (number < words) for number in range(len(cells))]
    parts = (f"<{tag}{k}>{_escaped(cell)}</{tag}>" for k, cell in zip(kinds, cells, strict=True))
    return f"<tr>{''.join(parts)}</tr>"


def _as_html(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h2>{_escaped(text)}</h2>"
        case Text(text):
            return f"<p>{_escaped(text)}</p>"
        case Code(text):
            return f"<pre>{_escaped(text)}</pre>"
        case Table(head, rows, words):
            body = "\n".join(_row(row, "td", words) for row in rows)
            return f"<table>{_row(head, 'th', words)}\n{body}</table>"
        case Folded(title, blocks):
            inner = "\n".join(map(_as_html, blocks))
            return f"<details><summary>{_escaped(title)}</summary>\n{inner}</details>"
    try:
        # As an image, an SVG runs no script and loads nothing.
        source = f"data:image/svg+xml;base64,{base64.b64encode(block.draw()).decode()}"
    except ModuleNotFoundError as missing:
        return _as_html(Text(str(missing)))
    return f'<div class="picture"><img alt="{escape(printable(block.title))}" src="{source}"></div>'


class Document(ABC):
    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _blocks(self) -> list[Block]: ...

    def __repr__(self) -> str:
        lines = [line for block in self._blocks() for line in _as_text(block)]
        return "\n".join([printable(self._title()), *lines])

    def _repr_html_(self) -> str:
        body = "\n".join(map(_as_html, self._blocks()))
        title = f"<h1>{_escaped(self._title())}</h1>"
        return f'<style>{_STYLE}</style><div class="dc-compile">{title}\n{body}</div>'

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, no script and no network."""
        page = (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>{escape(printable(self._title()))}</title></head>\n"
            f"<body>{self._repr_html_()}</body></html>\n"
        )
        write_whole(path, page.encode())
