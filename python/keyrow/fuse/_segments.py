"""Lowerings of PyTorch's operations on ragged sequences, which lie end to end along axis 0."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from keyrow.fuse._builder import Builder, Carrier, dtype_name, require
from keyrow.fuse._native import Value, apply

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "max": -math.inf, "min": math.inf}


def _starts(b: Builder, lengths: Tensor, size: int) -> Value:
    """If the lengths do not add up to `size`, the starts fail the kernel's check."""
    require(lengths.ndim == 1)
    ends = b.carried(Carrier(torch.cumsum, (b.node_of(lengths), 0)), torch.int64, lengths.shape)
    starts = apply("sub", ends, b[lengths])
    count = ends.shape[0]
    is_last = apply("eq", apply("add", b.graph.iota(count), 1), b.graph.size(count))
    is_off = apply("bitwise_and", is_last, apply("ne", ends, b.graph.size(size)))
    return apply("where", is_off, -1, starts)


def _from_zero(b: Builder, offsets: Value, size: int) -> tuple[Value, Value]:
    """A kernel's first segment starts at 0. Return such offsets, and the positions that count."""
    first = offsets.reduce("min", [0], False)
    is_first = apply("eq", b.graph.iota(offsets.shape[0]), 0)
    # A first offset that is negative, or not the least, still fails the kernel's check.
    is_sound = apply("bitwise_and", apply("eq", offsets, first), apply("le", 0, offsets))
    starts = apply("where", is_first, apply("where", is_sound, 0, -1), offsets)
    return starts, apply("le", first, b.graph.iota(size))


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
    require(reduce in _NEUTRAL and (lengths is None) != (offsets is None))
    x: Value = b[data]
    column = [x.shape[0], *[1] * (data.ndim - 1)]
    ones = b.graph.constant("float32", 1).expand(column)
    if lengths is not None:
        require(not unsafe)
        starts = _starts(b, lengths, x.shape[0])
        bags = starts.shape[0]
    else:
        assert offsets is not None
        require(offsets.ndim == 1)
        ends = Carrier(operator.getitem, (b.node_of(offsets), slice(1, None)))
        bags = b.carried(ends, offsets.dtype, out.shape[:1]).shape[0]
        starts, inside = _from_zero(b, b[offsets], x.shape[0])
        for _ in column[1:]:
            inside = inside.unsqueeze(-1)
        x, ones = apply("where", inside, x, _NEUTRAL[reduce]), apply("where", inside, ones, 0)
    if reduce != "mean":
        return x.reduce_segments(reduce, starts, bags)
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
