"""The one node that ties tables' results to their handles in the autograd graph."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from keyrow import _torch


class Read(Protocol):
    """A read of tables, done now or recorded in a compiled graph.

    `wanted` tells which inputs need a gradient, and is empty if no backward pass will follow.
    """

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Return the results, and the tensors to save."""

    def backward(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> Sequence[Tensor | None]:
        """Return the gradient of each input."""


def differentiable(read: Read, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Run `read`. Its inputs are the handle of each feature, and then weights and the like."""
    if torch.is_grad_enabled():
        for tensor in inputs:
            if tensor.requires_grad:
                results: Sequence[Tensor] = _record(read, *inputs)
                return results
    return read.forward(inputs, ())[0]


class _ReadTables(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, read: Read, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.read = read
        ctx.set_materialize_grads(False)
        results, saved = read.forward(inputs, ctx.needs_input_grad[1:])
        if saved:
            ctx.save_for_backward(*saved)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("keyrow tables have no second derivative: drop create_graph=True")
        return None, *ctx.read.backward(ctx.saved_tensors, grads, ctx.needs_input_grad[1:])


_record = _torch.direct_apply(_ReadTables)
