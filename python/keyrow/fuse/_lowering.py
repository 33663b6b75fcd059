"""PyTorch's operations in terms of the fuser's.

An ATen call's lowering takes the builder, the fake result, and the call's own arguments.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import SymInt, Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from keyrow.fuse import _loads, _segments
from keyrow.fuse._arithmetic import ELEMENTWISE
from keyrow.fuse._builder import Builder, dtype_name, is_one, require
from keyrow.fuse._native import Value, apply
from keyrow.fuse._tracing import Call, Trace, example, function_of, is_part

LOADS = {"index", "index_select", "embedding", "gather", "_embedding_bag"}
LOADS |= {"_embedding_bag_forward_only"}


def lower(b: Builder, node: fx.Node, trace: Trace) -> None:
    """Add the node to the builder, or raise `ValueError`."""
    if is_part(node):
        b.values[node] = b.values[node.all_input_nodes[0]][node.args[1]]
        return
    b.enter(node)
    args, kwargs = fx.map_arg((node.args, node.kwargs), example)
    whole = _FUNCTIONS.get(function_of(node))
    if whole is None or (value := whole(b, *args, **kwargs)) is None:
        for call in trace.calls:
            b.learn(call.result, _lower_call(b, call))
        value = b[trace.result]
    b.learn(example(node), value)
    b.values[node] = value


def _lower_call(b: Builder, call: Call) -> Any:
    if call.name in ELEMENTWISE:
        args, kwargs = fx.node.map_aggregate(
            (call.args, call.kwargs), lambda x: x if isinstance(x, str | None) else b[x]
        )
        return ELEMENTWISE[call.name](*args, **kwargs)
    require(call.name in _ATEN)
    return _ATEN[call.name](b, call.result, *call.args, **call.kwargs)


def _convert(b: Builder, out: Tensor, x: Tensor, **_: Any) -> Any:
    return b[x].cast(dtype_name(out.dtype))


def _reshape(b: Builder, out: Tensor, x: Tensor, *_: Any) -> Any:
    """Lower a view that only adds or removes axes of size 1."""
    before, after = ([size for size in t.shape if not is_one(size)] for t in (x, out))
    require(len(before) == len(after))
    require(all(statically_known_true(m == n) for m, n in zip(before, after, strict=True)))
    # A leading 1 that stays may be the batch.
    first = int(min(x.ndim, out.ndim) > 0 and is_one(x.shape[0]) and is_one(out.shape[0]))
    value = b[x].squeeze([j for j in range(first, x.ndim) if is_one(x.shape[j])])
    for j in range(first, out.ndim):
        value = value.unsqueeze(j) if is_one(out.shape[j]) else value
    return value


def _transpose(b: Builder, out: Tensor, x: Tensor, first: int = 0, second: int = -1) -> Any:
    require(x.ndim > 0)
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return b[x].permute(order)


def _expand(b: Builder, out: Tensor, value: Value, sizes: Any) -> Value:
    """Expand `value`, whose sizes are `sizes`, to the shape of `out`."""
    new = out.ndim - len(sizes)
    grown = {
        j: b.dim(size)
        for j, size in enumerate(out.shape)
        if j < new or (is_one(sizes[j - new]) and not is_one(size))
    }
    for j in grown:
        if j >= new:
            b.graph.equate(value.shape[j - new], 1)
    return value.expand([grown[j] if j in grown else value.shape[j - new] for j in range(out.ndim)])


def _filled(b: Builder, out: Tensor, fill: Any, like: Tensor | None = None) -> Value:
    require(isinstance(fill, int | float))
    value = b.graph.constant(dtype_name(out.dtype), fill)
    return _expand(b, out, value, ()) if like is None else value.expand(b[like].shape)


def _arange(b: Builder, out: Tensor, *bounds: Any, **_: Any) -> Value:
    require(not out.is_floating_point() and all(isinstance(n, int | SymInt) for n in bounds))
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    steps = apply("mul", b.graph.iota(b.dim(out.shape[0])), b[step])
    return apply("add", steps, b[start]).cast(dtype_name(out.dtype))


def _reduce(
    op: str, b: Builder, out: Tensor, x: Tensor, axes: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    axes = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    dtype = dtype_name(out.dtype)
    return b[x].cast(dtype).reduce(op, list(axes), keepdim).cast(dtype)


def _extreme(op: str, b: Builder, out: Any, x: Tensor, axis: Any = None, keep: bool = False) -> Any:
    if not isinstance(axis, int):
        require(axis is None and not x.requires_grad)  # The gradient of a NaN differs from amax's.
        return _reduce(op, b, out, x)
    value = b[x].reduce(f"first_{op}", [axis], True)
    both = value, value.position_in(b[x], axis).cast("int64")
    return tuple(part if keep else part.squeeze([axis]) for part in both)


def _norm(
    b: Builder, out: Tensor, x: Tensor, order: Any = 2, axes: Any = None, keep: bool = False
) -> Value:
    require(order == 2)
    return _length(b[x], axes or list(range(x.ndim)), keep)


def _cosine(b: Builder, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Value:
    require(x1.ndim == x2.ndim and statically_known_true(x1.shape[dim] == x2.shape[dim]))
    cosine = apply("mul", b[x1], b[x2]).reduce("sum", [dim], False)
    for x in (x1, x2):
        length = _length(b[x], [dim], False)
        lift = apply("detach", apply("sub", apply("maximum", length, eps), length))
        cosine = apply("div", cosine, apply("add", length, lift))
    return cosine


def _length(x: Value, axes: list[int], keep: bool) -> Value:
    squares = apply("mul", x, x).reduce("sum", axes, keep)
    zero = apply("eq", squares, 0)  # Where the root has no slope, PyTorch's gradient is 0.
    return apply("where", zero, 0, apply("sqrt", apply("where", zero, 1, squares)))


def _bmm(b: Builder, out: Tensor, x: Tensor, y: Tensor) -> Value:
    require(out.is_floating_point() and (is_one(x.shape[1]) or is_one(y.shape[2])))
    return apply("mul", b[x].unsqueeze(3), b[y].unsqueeze(1)).reduce("sum", [2], False)


def _dot(b: Builder, input: Tensor, other: Tensor) -> Value | None:
    if other.ndim != 1:
        return None
    return apply("mul", b[input], b[other]).reduce("sum", [-1], False)


def _linear(b: Builder, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Value:
    require(weight.ndim == 2 and is_one(weight.shape[0]))
    score = apply("mul", b[input], b[weight].squeeze([0])).reduce("sum", [-1], True)
    return score if bias is None else apply("add", score, b[bias])


_ATEN: dict[str, Callable[..., Any]] = {
    "index": _loads.index,
    "index_select": _loads.index_select,
    "embedding": _loads.embedding,
    "gather": _loads.gather,
    "segment_reduce": _segments.segment_reduce,
    "repeat_interleave": _segments.repeat_interleave,
    "index_add": _segments.index_add,
    **dict.fromkeys(("_to_copy", "clone", "alias"), _convert),
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze", "slice", "select"), _reshape),
    **dict.fromkeys(("transpose", "t"), _transpose),
    "permute": lambda b, out, x, order: b[x].permute(order),
    "expand": lambda b, out, x, *_, **__: _expand(b, out, b[x], x.shape),
    "detach": lambda b, out, x: apply("detach", b[x]),
    "scalar_tensor": lambda b, out, fill, **_: _filled(b, out, fill),
    "zeros_like": lambda b, out, x, **_: _filled(b, out, 0, x),
    "ones_like": lambda b, out, x, **_: _filled(b, out, 1, x),
    "full_like": lambda b, out, x, fill, **_: _filled(b, out, fill, x),
    "arange": _arange,
    **{op: partial(_reduce, op) for op in ("sum", "mean", "prod")},
    **{f"a{op}": partial(_reduce, op) for op in ("max", "min")},
    **{op: partial(_extreme, op) for op in ("max", "min")},
    "_softmax": lambda b, out, x, axis, half_to_float: b[x].softmax(axis),
    "_log_softmax": lambda b, out, x, axis, half_to_float: b[x].log_softmax(axis),
    "linalg_vector_norm": _norm,
    "bmm": _bmm,
}

# The ATen calls of these hide what they do. None from one means: go by its ATen calls.
_FUNCTIONS: dict[Any, Callable[..., Value | None]] = {
    functional.embedding_bag: _loads.embedding_bag,
    functional.cosine_similarity: _cosine,
    functional.linear: _linear,
    **dict.fromkeys((operator.matmul, torch.matmul, Tensor.matmul), _dot),
}
