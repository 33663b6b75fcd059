"""Lowerings of the indirect loads."""

from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from keyrow.fuse._builder import Builder, require
from keyrow.fuse._native import Value, apply

# A shorter axis does not fill a register, so its kernel is built for its size.
_SHORT = 8


def _fix_last_axis(b: Builder, x: Tensor) -> None:
    if isinstance(x.shape[-1], int):
        b.graph.equate(b[x].shape[-1], x.shape[-1])


def _take(b: Builder, x: Tensor, indices: list[Value], axis: int, wraps: bool = False) -> Value:
    require(x.ndim > 0)
    if axis % x.ndim + len(indices) < x.ndim:
        _fix_last_axis(b, x)
    rows: Value = b[x].take(indices, axis, wraps)
    return rows


def index(b: Builder, out: Tensor, x: Tensor, indices: list[Tensor | None]) -> Value:
    axes = [axis for axis, i in enumerate(indices) if i is not None]
    require(axes and axes[-1] - axes[0] == len(axes) - 1)
    return _take(b, x, [b[indices[axis]] for axis in axes], axes[0], wraps=True)


def index_select(b: Builder, out: Tensor, x: Tensor, axis: int, i: Tensor) -> Value:
    return _take(b, x, [b[i]], axis)


def embedding(
    b: Builder,
    out: Tensor | None,
    weight: Tensor,
    ids: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    require(not (weight.requires_grad and (scale_grad_by_freq or sparse)))
    rows = _take(b, weight, [b[ids]], 0)
    if statically_known_true(padding_idx == -1):
        return rows
    padding = apply("eq", b[ids], b[padding_idx]).unsqueeze(-1)
    return apply("where", padding, apply("detach", rows), rows)


def gather(
    b: Builder, out: Tensor, x: Tensor, axis: int, i: Tensor, *, sparse_grad: bool = False
) -> Value:
    require(x.ndim == i.ndim > 0 and not sparse_grad)
    axis %= x.ndim
    for other in range(x.ndim):
        if other != axis and statically_known_true(x.shape[other] == i.shape[other]):
            b.graph.equate(b[x].shape[other], b[i].shape[other])
    if x.ndim > 1 and (axis < x.ndim - 1 or statically_known_true(i.shape[-1] < _SHORT)):
        _fix_last_axis(b, i)
    values: Value = b[x].gather(axis, b[i])
    return values


def _to_the_end(b: Builder, offsets: Tensor, size: Any) -> Value:
    """Raise the last offset to `size`. One past it stays, for the kernel's check to find."""
    is_last = apply("eq", apply("add", b.graph.iota(b[offsets].shape[0]), 1), b[offsets.shape[0]])
    return apply("where", is_last, apply("maximum", b[offsets], b[size]), b[offsets])


def embedding_bag(
    b: Builder,
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: Any = None,
) -> Value:
    """Lower `functional.embedding_bag`, whose ATen call has lost the shape of a 2-D input."""
    rows = embedding(b, None, weight, input, -1, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = apply("mul", rows, b[per_sample_weights].unsqueeze(-1))
    require(offsets is not None or not statically_known_true(input.shape[1] == 0))
    starts = None if offsets is None else b[offsets]
    bags = None if starts is None else starts.shape[0]
    if offsets is not None and include_last_offset:
        bags = b.dim(offsets.shape[0] - 1)
        # PyTorch runs the last bag to the input's end. Only its CPU's quick sum stops at the last
        # offset, and a mean there still counts the other keys, and gives them a gradient.
        stops = weight.is_cpu and mode != "max" and padding_idx is None
        if stops and mode == "mean":
            last = b[offsets].reduce("max", [0], False)
            inside = apply("lt", b.graph.iota(b[input].shape[0]), last).unsqueeze(-1)
            rows = apply("where", inside, rows, apply("sub", rows, apply("detach", rows)))
        if not stops or mode == "mean":
            starts = _to_the_end(b, offsets, input.shape[0])

    def pool(op: str, x: Value) -> Value:
        if starts is None or bags is None:
            return x.reduce(op, [1], False)
        return x.reduce_bags(op, starts, bags)

    op = "first_max" if mode == "max" else mode
    if padding_idx is None:
        return pool(op, rows)
    size = weight.shape[0]
    require(isinstance(padding_idx, int) and (padding_idx >= 0 or isinstance(size, int)))
    real = apply("ne", b[input], padding_idx % size if padding_idx < 0 else padding_idx)
    real = real.unsqueeze(-1)
    count = pool("sum", real)
    if mode == "max":
        largest = pool(op, apply("where", real, rows, -float("inf")))
        return apply("where", apply("eq", count, 0), 0, largest)
    total = pool("sum", apply("where", real, rows, 0))
    return total if mode == "sum" else apply("div", total, apply("maximum", count, 1))
