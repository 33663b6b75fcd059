"""The counterparts of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

from keyrow._arguments import as_pooling
from keyrow._arrays import as_floats, as_integers, as_vector
from keyrow.nn._autograd import read_rows
from keyrow.nn._compiled import is_traceable, traced_lookup
from keyrow.nn._module import TableModule

_F = TypeVar("_F", bound=Callable[..., Tensor])


def _outside_compiled_graphs(forward: _F) -> _F:
    # A compiled graph would not know that a lookup changes the table.
    return cast(_F, torch.compiler.disable(forward))


class Embedding(TableModule):
    """Gives each 64-bit ID its own trainable row of `dim` floats.

    In `train()` mode a new ID gets a row. In `eval()` mode, or when frozen, it reads as zeros.
    `options` are those of `keyrow.Table`. Without `seed`, PyTorch's generator draws one.
    """

    def __init__(self, dim: int | None = None, *extra: object, **options: Any) -> None:
        super().__init__(dim, extra, options)

    def forward(self, input: Tensor) -> Tensor:
        """Return the IDs' rows, shaped `input.shape + (dim,)`."""
        if torch.compiler.is_dynamo_compiling() and is_traceable(input):
            return traced_lookup(self.handle, input, self._inserts(self.handle))
        return self._lookup(input)

    @_outside_compiled_graphs
    def _lookup(self, input: Tensor) -> Tensor:
        handle, table = self.handle, self.table
        read = partial(table._native.lookup, _as_keys(input), self._inserts(handle))
        return read_rows(handle, table, read)


class EmbeddingBag(TableModule):
    """Pools the rows of bags of 64-bit IDs, and never writes the unpooled rows out.

    `mode` and `include_last_offset` are as in `torch.nn.EmbeddingBag`. The rest is as in
    `keyrow.nn.Embedding`.
    """

    def __init__(
        self,
        dim: int | None = None,
        *extra: object,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        as_pooling(mode)
        super().__init__(dim, extra, options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    @_outside_compiled_graphs
    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """Return one row a bag. A bag is a row of 2-D `input`, or starts at one of `offsets`."""
        keys = _as_keys(input)
        if keys.ndim != (2 if offsets is None else 1):
            raise ValueError(
                "input must be 1-D with offsets, or 2-D without; got shape "
                f"{tuple(keys.shape)} {'without' if offsets is None else 'with'} offsets"
            )
        if offsets is not None:
            offsets = as_vector(offsets, "offsets")
        weights = per_sample_weights
        if weights is not None:
            if self.mode != "sum":
                raise ValueError(f'per_sample_weights need mode "sum", not {self.mode!r}')
            weights = as_floats(
                _tensor(weights, "per_sample_weights"), "per_sample_weights", tuple(keys.shape)
            )
        handle, table = self.handle, self.table
        bags = (offsets, not self.include_last_offset, as_pooling(self.mode))
        read = partial(table._native.pool, keys, *bags, weights, self._inserts(handle))
        return read_rows(handle, table, read, weights)


def _tensor(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def _as_keys(input: object) -> Tensor:
    keys: Tensor = as_integers(_tensor(input, "input"), "input")
    return keys
