"""Lowerings of the elementwise operations. These see values and numbers, and no sizes."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from keyrow.fuse._native import Value, apply

add, sub, mul, div, where = (partial(apply, op) for op in ("add", "sub", "mul", "div", "where"))
lt, le, ne = (partial(apply, op) for op in ("lt", "le", "ne"))


def _scaled(x: Any, alpha: Any) -> Any:
    if not isinstance(x, Value) and not isinstance(alpha, Value):
        return x * alpha if alpha != 1 else x
    return x if alpha == 1 else mul(x, alpha)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    return apply("div" if rounding_mode is None else f"{rounding_mode}_divide", a, b)


@cache
@torch.inference_mode(False)
def _clamp_is_closed() -> bool:
    """Tell whether a gradient passes at the bound itself, which PyTorch has changed."""
    x = torch.zeros((), device="cpu", requires_grad=True)
    backward: Any = x.clamp(min=0).grad_fn
    return bool(backward(torch.ones_like(x)))


def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    for op, bound in (("maximum", min), ("minimum", max)):
        if bound is None:
            continue
        pair = (bound, x) if op == "maximum" else (x, bound)
        if _clamp_is_closed():
            x = where(le(*pair), x, apply(op, apply("detach", x), bound))
        elif isinstance(bound, Value):
            x = apply(op, x, bound)
        else:
            x = where(lt(*pair), x, apply(op, apply("detach", x), bound))
    return x


def _ceil(x: Value) -> Value:
    return apply("neg", apply("floor", apply("neg", x)))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        step = apply("erf", mul(x, math.sqrt(0.5)))
    else:
        step = apply("tanh", mul(add(x, mul(apply("pow", x, 3), 0.044715)), math.sqrt(2 / math.pi)))
    return mul(mul(x, 0.5), add(step, 1))


def _softplus(x: Value, beta: Any = 1, threshold: Any = 20) -> Value:
    scaled = _scaled(x, beta)
    linear = lt(threshold, scaled)
    soft = apply("log1p", apply("exp", where(linear, 0, scaled)))
    return where(linear, x, div(soft, beta))


def _masked_fill(x: Value, mask: Value, fill: Any) -> Value:
    if isinstance(fill, Value):
        fill = fill.cast(x.dtype)
    elif "float" not in x.dtype:
        fill = bool(fill) if x.dtype == "bool" else int(fill)
    return where(mask, fill, x)


def _logical(op: str) -> Callable[..., Value]:
    return lambda a, b: apply(op, a.cast("bool"), b.cast("bool"))


_SAME_NAME = """abs neg floor relu sqrt exp exp2 log log2 log1p tanh erf sigmoid mul pow copysign
    maximum minimum remainder fmod floor_divide bitwise_and bitwise_or
    bitwise_xor eq ne lt le where"""

ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{op: partial(apply, op) for op in _SAME_NAME.split()},
    **{f"logical_{op}": _logical(f"bitwise_{op}") for op in ("and", "or", "xor")},
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), partial(apply, "shift_left")),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), partial(apply, "shift_right")),
    "add": lambda a, b, alpha=1: add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: sub(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: sub(b, _scaled(a, alpha)),
    "div": _divide,
    "reciprocal": lambda x: div(1, x),
    "rsqrt": lambda x: div(1, apply("sqrt", x)),
    "ceil": _ceil,
    "trunc": lambda x: where(lt(x, 0), _ceil(x), apply("floor", x)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, bound: _clamp(x, None, bound),
    "gelu": _gelu,
    "silu": lambda x: mul(x, apply("sigmoid", x)),
    "softplus": _softplus,
    "leaky_relu": lambda x, slope=0.01: where(lt(0, x), x, mul(x, slope)),
    "gt": lambda a, b: lt(b, a),
    "ge": lambda a, b: le(b, a),
    "isnan": lambda x: ne(x, x),
    "logical_not": lambda x: apply("eq", x, False),
    "bitwise_not": lambda x: apply("bitwise_xor", x, True if x.dtype == "bool" else -1),
    "masked_fill": _masked_fill,
}
