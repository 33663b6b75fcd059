"""Checks of the scalar arguments whose Python type the native library cannot see."""

import operator
from typing import Any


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
