"""The counterparts of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from keyrow._arguments import as_pooling
from keyrow.nn._autograd import read_rows
from keyrow.nn._compiled import is_traceable, traced_lookup
from keyrow.nn._features import Feature, as_bags, as_keys, check_weighted
from keyrow.nn._module import TableModule
from keyrow.nn._reading import read_tables
from keyrow.nn._replay import is_first_run


class Embedding(TableModule):
    """Gives each 64-bit ID its own trainable row of `dim` floats.

    In `train()` mode a new ID gets a row. In `eval()` mode, or when frozen, it reads as absent.
    `options` are those of `keyrow.Table`. Without `seed`, PyTorch's generator draws one.
    """

    def __init__(self, dim: int | None = None, *extra: object, **options: Any) -> None:
        super().__init__(dim, extra, options)

    def forward(self, input: Tensor) -> Tensor:
        """Return the IDs' rows, shaped `input.shape + (dim,)`."""
        if isinstance(input, Tensor) and input.is_nested and input.layout is torch.jagged:
            return self._nested(input)
        handle, table = self.handle, self.table
        if handle.is_cuda and table._shard is None and isinstance(input, Tensor):
            input = input.to(handle.device)
        if table._shard is None and not is_dynamo_compiling():
            keys = as_keys(input)
            insert = self._inserts(handle) and is_first_run(table, [(keys,)])
            read = partial(table._native.lookup, keys, insert)
            return self._as_output(read_rows(handle, table, read))
        if table._shard is None and is_traceable(input):
            return self._as_output(traced_lookup(handle, input, self._inserts(handle)))
        rows = read_tables([(self, None, [Feature(as_keys(input))])])[0]
        return rows.view(*input.shape, table.dim)

    def _nested(self, input: Any) -> Tensor:
        rows = self.forward(input.values())
        return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())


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

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """Return one row a bag: a row of 2-D or nested `input`, or what starts at an offset."""
        feature = as_bags(input, offsets, per_sample_weights, not self.include_last_offset)
        handle, table = self.handle, self.table
        if table._shard is not None or is_dynamo_compiling():
            return read_tables([(self, self.mode, [feature])])[0]
        # One local table needs none of a pass's bookkeeping, which a small step would feel.
        keys, offsets, starts_only, weights = (
            feature.to(handle.device) if handle.is_cuda else feature
        )
        check_weighted(self.mode, weights)
        insert = self._inserts(handle) and is_first_run(table, [feature])
        bags = (keys, offsets, starts_only, as_pooling(self.mode), weights)
        read = partial(table._native.pool, *bags, insert)
        return self._as_output(read_rows(handle, table, read, weights))
