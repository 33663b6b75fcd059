"""Lowerings of PyTorch's operations on ragged sequences, which lie end to end along axis 0."""

import operator
from typing import Any

import torch
from torch import Tensor

from keyrow.fuse._builder import Builder, Carrier, dtype_name, require
from keyrow.fuse._native import Value, apply


def _starts(b: Builder, lengths: Tensor, size: int) -> Value:
    """If the lengths do not add up to `size`, the starts fail the kernel's check."""
    require(lengths.ndim == 1)
    ends = b.carried(Carrier(torch.cumsum, (b.node_of(lengths), 0)), torch.int64, lengths.shape)
    starts = apply("sub", ends, b[lengths])
    count = ends.shape[0]
    is_last = apply("eq", apply("add", b.graph.iota(count), 1), b.graph.size(count))
    is_off = apply("bitwise_and", is_last, apply("ne", ends, b.graph.size(size)))
    return apply("where", is_off, -1, starts)


def segment_reduce(
    b: Builder,
    out: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Value:
    require(axis == 0 and indices is None and initial is None and data.is_floating_point())
    require(reduce in ("sum", "mean", "max", "min") and (lengths is None) != (offsets is None))
    if lengths is not None:
        require(not unsafe)
        starts = _starts(b, lengths, b[data].shape[0])
        bags = starts.shape[0]
    else:
        assert offsets is not None
        require(offsets.ndim == 1)
        ends = Carrier(operator.getitem, (b.node_of(offsets), slice(1, None)))
        starts, bags = b[offsets], b.carried(ends, offsets.dtype, out.shape[:1]).shape[0]
    x: Value = b[data]
    if reduce != "mean":
        return x.reduce_segments(reduce, starts, bags)
    ones = b.graph.constant("float32", 1).expand([x.shape[0], *[1] * (data.ndim - 1)])
    total, count = (each.reduce_segments("sum", starts, bags) for each in (x, ones))
    return apply("div", total, count).cast(x.dtype)


def repeat_interleave(b: Builder, out: Tensor, lengths: Tensor, *, output_size: Any) -> Value:
    """Lower the form that gives each position the number of its sequence."""
    size = b.dim(output_size)
    numbers = _starts(b, lengths, size).bag_numbers(size)
    return numbers.cast(dtype_name(out.dtype))


def index_add(
    b: Builder, out: Tensor, x: Tensor, axis: int, index: Tensor, values: Tensor, *, alpha: Any = 1
) -> Value:
    require(alpha == 1 and index.ndim == 1 and x.ndim > 0)
    total: Value = b[x].index_add(axis, b[index], b[values])
    return total
