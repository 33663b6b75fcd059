"""The options of a table, in the form that the native library reads."""

import os
import re
import sys
from dataclasses import dataclass
from typing import Any, Self

from keyrow._arguments import as_count
from keyrow._arrays import as_integers
from keyrow._settings import Initializer, Normal, Optimizer, as_optimizer, from_dict

_DEFAULT_INIT = Normal()


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `keyrow.Table`. The native library checks their ranges."""

    dtype: str = "float32"
    device: str = "cpu"
    optimizer: Optimizer | None = None
    init: Initializer = _DEFAULT_INIT
    seed: int = 0
    capacity: int = 0
    state_dtype: str = "float32"
    rounding: str = "stochastic"
    max_rows: int | None = None
    eviction: str = "lru"
    admit_after: int = 1
    max_waiting: int | None = None
    padding_key: int | None = None
    default: float = 0.0
    default_key: int | None = None
    cache_rows: int | None = None
    spill: str | None = None

    @classmethod
    def from_arguments(cls, **given: Any) -> Self:
        """Check the types of what a user gave, and bring each to its one form."""
        return cls(**{name: _CONVERSIONS.get(name, _same)(v, name) for name, v in given.items()})

    @classmethod
    def from_native(cls, options: dict[str, Any]) -> Self:
        return cls(**{k: from_dict(v) if isinstance(v, dict) else v for k, v in options.items()})


def as_device(device: object, name: str = "device") -> str:
    """Return "cpu" or "cuda:N". A bare "cuda" is PyTorch's current GPU, as it is for a tensor."""
    text = str(device)
    if text == "cuda":
        torch = sys.modules.get("torch")
        return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"
    if not re.fullmatch("cpu|cuda:(0|[1-9][0-9]{0,3})", text):
        raise ValueError(f'{name} must be "cpu", "cuda" or such as "cuda:1", got {device!r}')
    return text


def _same(value: Any, name: str) -> Any:
    return value


def as_dtype(dtype: object, name: str = "dtype") -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def _init(init: object, name: str) -> Initializer:
    if not isinstance(init, Initializer):
        raise TypeError(f"{name} must be keyrow.Normal, Uniform or Constant, got {init!r}")
    return init


def _optimizer(optimizer: object, name: str) -> Optimizer | None:
    return None if optimizer is None else as_optimizer(optimizer)


def _limit(value: object, name: str) -> int | None:
    return None if value is None else as_count(value, name)


def _key(value: object, name: str) -> int | None:
    if value is None:
        return None
    key = as_integers(value, name)
    if key.ndim != 0:
        raise TypeError(f"{name} must be one integer, got {value!r}")
    return int(key)


def _folder(path: Any, name: str) -> str | None:
    if path is None:
        return None
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be the path of a folder, got {path!r}")
    return os.path.abspath(os.fsdecode(path))


_CONVERSIONS: dict[str, Any] = {
    "dtype": as_dtype,
    "device": as_device,
    "optimizer": _optimizer,
    "init": _init,
    "seed": as_count,
    "capacity": as_count,
    "state_dtype": as_dtype,
    "max_rows": _limit,
    "admit_after": as_count,
    "max_waiting": _limit,
    "padding_key": _key,
    "default_key": _key,
    "cache_rows": _limit,
    "spill": _folder,
}
