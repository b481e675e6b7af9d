"""Move batches to the device, a block of them at a time, and never wait for it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dc_compile.data.buckets import Layout, Room, layout_for
from dc_compile.data.columns import Column
from dc_compile.data.sparse import lengths_of, offsets_of, spans


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    if device.type == "cpu":
        # Torch refuses negative strides, and warns of an array that it may not write to.
        usable = array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if usable else array.copy())
    return _upload_joined([array], device).view(array.shape)


def as_stock(arrays: Iterable[Any] | None, device: torch.device) -> list[Tensor]:
    """The tensors that `TorchModel._prepare_batch` would make."""
    given = () if arrays is None else arrays
    narrowed = [a.astype(np.float32) if a.dtype == np.float64 else a for a in given]
    return [
        upload(a, device) if type(a) is np.ndarray else torch.as_tensor(a, device=device)
        for a in narrowed
    ]


def _upload_joined(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    # From pinned memory the copy is queued, and the host goes on.
    joined = torch.empty(
        sum(array.size for array in arrays),
        dtype=getattr(torch, arrays[0].dtype.name),
        pin_memory=device.type == "cuda",
    )
    np.concatenate([array.ravel() for array in arrays], out=joined.numpy())
    return joined.to(device, non_blocking=True)


def cut(column: Column, device: torch.device, aligned: bool) -> Iterable[Tensor]:
    """One tensor for each batch."""
    if device.type == "cpu":
        # One at a time: thousands of live tensors would keep the garbage collector busy.
        bounds = column.bounds.tolist()
        arrays = map(column.values.__getitem__, map(slice, bounds, bounds[1:]))
        return map(torch.from_numpy, arrays)
    pieces = upload(column.values, device).split_with_sizes(lengths_of(column.bounds).tolist())
    # Inductor would copy each input that is not aligned. That is quicker in bulk.
    return torch._foreach_mul(list(pieces), 1) if aligned else pieces


def in_bucket(
    columns: Sequence[Column], batches: np.ndarray, room: Room, device: torch.device
) -> tuple[Layout, list[Tensor]]:
    """The chosen batches, each as one row of two buffers: two copies a step feed a CUDA graph.

    The padding is most of a bucket, so it is made on the device and does not travel.
    """
    layout, widths = layout_for(columns, room)
    buffers = []
    for number, width in enumerate(widths):
        values, counts, starts = [], [], []
        for column, slot in zip(columns, layout, strict=True):
            if slot.buffer == number:
                everything = len(batches) == len(column.bounds) - 1
                rows, bounds = (..., column.bounds) if everything else spans(column.bounds, batches)
                values.append(column.values[rows])
                counts.append(lengths_of(bounds) * math.prod(slot.shape[1:]))
                starts.append(slot.start + width * np.arange(len(batches)))
        compact, sizes = _upload_joined(values, device), np.concatenate(counts)
        shifts, repeats = upload(
            np.stack([np.concatenate(starts) - offsets_of(sizes)[:-1], sizes]), device
        )
        places = shifts.repeat_interleave(repeats, output_size=len(compact))
        places += torch.arange(len(compact), device=device)
        buffer = compact.new_zeros(len(batches) * width).scatter_(0, places, compact)
        buffers.append(buffer.view(len(batches), width))
    for column, slot in zip(columns, layout, strict=True):
        if column.delimits:
            offsets = buffers[slot.buffer][:, slot.start : slot.start + slot.shape[0]]
            offsets.copy_(offsets.cummax(1).values)
    return layout, buffers
