"""Makes keyrow's calls into operators of PyTorch, for compiled graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def define_operator(
    name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]
) -> None:
    """Define an operator that calls keyrow, which a CUDA graph cannot capture."""
    torch.library.define(name, schema, tags=(torch.Tag.cudagraph_unsafe,))
    torch.library.impl(name, ("cpu", "cuda"), real)
    torch.library.register_fake(name, fake)


def hollow(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """Return a tensor of this shape whose elements are never to be read."""
    return like.new_empty_strided(shape, (0,) * len(shape), dtype=dtype)
