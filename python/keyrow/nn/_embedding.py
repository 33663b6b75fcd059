"""The counterparts of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

from typing import Any, Literal

import torch
from torch import Tensor

from keyrow import _core
from keyrow.nn._features import as_bags, as_feature, as_tensor
from keyrow.nn._module import TableModule
from keyrow.nn._reading import read_tables


class Embedding(TableModule):
    """Gives each 64-bit ID its own trainable row of `dim` floats.

    In `train()` mode a new ID gets a row. In `eval()` mode, or when frozen, it reads as absent.
    `options` are those of `keyrow.Table`. Without `seed`, PyTorch's generator draws one.
    """

    def __init__(self, dim: int | None = None, *extra: object, **options: Any) -> None:
        super().__init__(dim, extra, options)

    def forward(self, input: Tensor) -> Tensor:
        """Return the IDs' rows, shaped `input.shape + (dim,)`."""
        if as_tensor(input, "input").is_nested:
            return self._nested(input)
        return read_tables([self], [None], [as_feature(input, None, "input")])[0]

    def _nested(self, input: Any) -> Tensor:
        if input.layout is not torch.jagged:
            raise TypeError("a nested input must have layout=torch.jagged")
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
        _core.validate_mode(mode)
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
        starts_only = not self.include_last_offset
        feature = as_bags(input, offsets, per_sample_weights, starts_only, self.mode, "input")
        return read_tables([self], [self.mode], [feature])[0]
