"""The segment sum on CUDA.

`embedding_bag` walks a segment one entry at a time, and a common bond type has thousands.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_COLUMNS = 64


@triton.jit
def _sum_segments(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    table, offsets, columns, weights, out, width, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    lanes = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    end = tl.load(offsets + row + 1)
    sums = tl.zeros((ENTRIES, COLUMNS), tl.float32)
    for start in range(tl.load(offsets + row), end, ENTRIES):
        entries = start + tl.arange(0, ENTRIES)
        live = entries < end
        sources = tl.load(columns + entries, live, 0).to(tl.int64)
        values = tl.load(
            table + sources[:, None] * width + lanes, live[:, None] & (lanes < width), 0.0
        )
        sums += values * tl.load(weights + entries, live, 0.0)[:, None]
    tl.store(out + row * width + lanes, tl.sum(sums, 0), lanes < width)


def segment_sum(
    table: Tensor, offsets: Tensor, columns: Tensor, weights: Tensor, long_rows: bool
) -> Tensor:
    rows, width = offsets.shape[0] - 1, table.shape[1]
    out = torch.empty((rows, width), dtype=table.dtype, device=table.device)
    entries, warps = (128, 8) if long_rows else (4, 1)
    _sum_segments[(rows, (width + _COLUMNS - 1) // _COLUMNS)](
        table.contiguous(), offsets, columns, weights, out, width,
        ENTRIES=entries, COLUMNS=_COLUMNS, num_warps=warps,
    )  # fmt: skip
    return out
