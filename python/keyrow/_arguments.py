"""Checks of the scalar arguments whose Python type the native library cannot see."""

import operator
from typing import Any

from keyrow import _core

_POOLINGS = dict(_core.Pooling.__members__)


def as_count(value: Any, name: str, bits: int = 64) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")
    if count >> bits:
        raise ValueError(f"{name} is too large: {count}")
    return count


def as_pooling(mode: str) -> _core.Pooling:
    if not isinstance(mode, str) or mode not in _POOLINGS:
        raise ValueError(f'mode must be "sum", "mean" or "max", got {mode!r}')
    return _POOLINGS[mode]
