"""Read the kernels out of the Python module that Inductor writes for a graph."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import torch

_KERNEL = re.compile(
    r"^((cpp|triton)\w*) = async_compile\.\w+\(.*?r?'''(.*?)'''", re.MULTILINE | re.DOTALL
)
_LIBRARY_CALL = re.compile(r"^ +(?:\w+ = )?(?:extern_kernels|torch\.ops\.\w+)\.(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    name: str
    direction: str  # "forward", "backward" or "inference"
    language: str  # "C++", "Triton", or "library" for a call that Inductor leaves to others
    operations: tuple[str, ...]  # the kinds that were fused into it
    calls: int  # in one run of its graph
    code: str = field(repr=False)


def _is_operator(name: str) -> bool:
    spaces = torch.ops.aten, torch.ops.prims, torch.ops.dc_compile
    return bool(name) and any(hasattr(space, name) for space in spaces)


def _operations(kernel: str) -> list[str]:
    """A kernel's name joins those of its operators with "_", which they also contain."""
    words, found = kernel.partition("fused_")[2].split("_")[:-1], []
    while words:
        lengths = (n for n in range(len(words), 0, -1) if _is_operator("_".join(words[:n])))
        length = next(lengths, 1)
        # An empty last word is the start of a private name, or else marks an in-place operator.
        if length > 1 and not words[length - 1] and _starts_private_name(words[length - 1 :]):
            length -= 1
        found.append("_".join(words[:length]))
        words = words[length:]
    return [name for name in found if name]


def _starts_private_name(words: list[str]) -> bool:
    return any(_is_operator("_".join(words[:n])) for n in range(2, len(words) + 1))


def kernels_in(module: str) -> list[Kernel]:
    told = re.search(r"AOT ID: \['\d+_(\w+)'", module)
    direction = told[1] if told else "inference"
    runner = module[module.find("def call(") :].partition("\ndef ")[0]
    library = _LIBRARY_CALL.findall(runner)
    kernels = [
        Kernel(
            name,
            direction,
            "C++" if language == "cpp" else "Triton",
            # The name also lists the library calls that only feed the kernel.
            tuple(each for each in _operations(name) if each not in library),
            len(re.findall(rf"\b{name}(?:\.run)?\(", runner)),
            code.strip("\n"),
        )
        for name, language, code in _KERNEL.findall(module)
    ]
    return kernels + [
        Kernel(name, direction, "library", (name,), library.count(name), "")
        for name in dict.fromkeys(library)
    ]
