"""The lines of a text file, through gzip and whatever its encoding."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from dc_compile.errors import DataWarning

LONGEST_LINE = 1_000_000  # characters
_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CODE_PAGES = [
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp874",
    "cp932",
    "gb18030",
    "cp949",
    "cp950",
]


@contextmanager
def _bytes_of(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        zipped = file.peek(2)[:2] == b"\x1f\x8b"
        stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
        try:
            yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None


def _code_page(block: bytes) -> str:
    """Accents stand among plain letters. Other scripts make whole words of high bytes."""
    words = re.findall(rb"[\x80-\xff]{3,}", block)
    if 2 * sum(map(len, words)) < len(re.findall(rb"[\x80-\xff]", block)):
        return "cp1252"
    from charset_normalizer import from_bytes

    text = b" ".join(re.findall(rb"[\x80-\xff][\x40-\xff ]*", block)[:2000])
    best = from_bytes(text, cp_isolation=_CODE_PAGES).best()
    return best.encoding if best else "cp1252"


def encoding_of(path: Path) -> str:
    with _bytes_of(path) as stream:
        start = stream.read(4096)
        if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
            return marked
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 > 4 * min(even, odd):
            return "utf-16-le" if odd > even else "utf-16-be"
        if even or odd:
            raise ValueError(f"{path} is not text. Save it as CSV, TSV, SMI, SDF or xlsx.")
        stream.seek(0)
        decoder, unbroken = codecs.getincrementaldecoder("utf-8")(), 0
        for block in iter(partial(stream.read, _BLOCK), None):
            try:
                decoder.decode(block, final=not block)
            except UnicodeDecodeError:
                guess = _code_page(block or start)
                message = f"{path} is not UTF-8, and is read as {guess}. If its text comes out "
                warnings.warn(f"{message}wrong, give the `encoding` option.", DataWarning, 2)
                return guess
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            if not block or unbroken > 4 * LONGEST_LINE:  # such a line is refused when it is read
                break
    return "utf-8"


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """With their ends, which a quoted cell may hold."""
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is not known. Try utf-8 or cp1252.") from None
    with _bytes_of(path) as stream:
        text, number = io.TextIOWrapper(stream, encoding, newline=""), 0
        try:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 2), ""), 1):
                if len(line) > LONGEST_LINE + 1:
                    raise ValueError(
                        f"Line {number} of {path} has over {LONGEST_LINE:,} characters, which is "
                        "the limit. Put one molecule on each line."
                    )
                yield line.lstrip("\ufeff").rstrip("\x1a")  # old programs end a file with Ctrl-Z
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding} after line {number}. Give the `encoding` option."
            ) from None
