"""Tables to and from the bucket image of Ascend's hash table operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyrow import _core
from keyrow._arguments import as_count
from keyrow._arrays import Array, as_floats
from keyrow._options import Options
from keyrow._table import Table

__all__ = ["Buckets", "from_buckets", "to_buckets"]


@dataclass(frozen=True, eq=False)
class Buckets:
    """A table as Ascend holds it. All but the image is None unless the optimizer is AdamW."""

    image: NDArray[np.uint8]
    m: NDArray[np.float32] | None
    v: NDArray[np.float32] | None
    max_v: NDArray[np.float32] | None
    """Ascend's `max_grad_norm`, kept only with amsgrad."""
    beta1_power: float | None
    beta2_power: float | None


def to_buckets(table: Table, bucket_count: int) -> Buckets:
    """Lay `table` out in `bucket_count` buckets. About twice its rows keeps probes short."""
    if not isinstance(table, Table):
        raise TypeError(f"table must be a keyrow.Table, got {type(table).__name__}")
    return Buckets(*_core.to_buckets(table._native, as_count(bucket_count, "bucket_count")))


def from_buckets(
    image: Array | bytes,
    dim: int,
    m: Array | None = None,
    v: Array | None = None,
    max_v: Array | None = None,
    beta1_power: float | None = None,
    beta2_power: float | None = None,
    *,
    step_count: int | None = None,
    **table_options: Any,
) -> Table:
    """Return a table with the valid, unevicted keys of `image`, their counters and their flags.

    `m`, `v` and `max_v` are `[bucket_count, dim]`. With them the optimizer is AdamW, with default
    settings unless one is given, and its step count comes from the powers or from `step_count`.
    `max_v` is read only if that optimizer has amsgrad.
    """
    dim = as_count(dim, "dim")
    image = np.frombuffer(image, np.uint8) if isinstance(image, bytes) else np.asarray(image)
    arrays = {"image": np.ascontiguousarray(image).reshape(-1).view(np.uint8)}
    for name, moment in (("m", m), ("v", v), ("max_v", max_v)):
        if moment is not None:
            arrays[name] = as_floats(moment, name, (len(moment), dim))
    powers = [None if p is None else np.asarray(p).item() for p in (beta1_power, beta2_power)]
    steps = None if step_count is None else as_count(step_count, "step_count")
    options = Options.from_arguments(**table_options)
    return Table._adopt(_core.from_buckets(arrays, dim, options, powers[0], powers[1], steps))
