"""Ties a table's output to its handle in the autograd graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from keyrow import _core
from keyrow._table import Table
from keyrow.nn._gradient import TableGradient

Read = Callable[[_core.Probe | None], Tensor]
"""Reads rows from the table, and notes which in the probe if it is given one."""


def read_rows(handle: Tensor, table: Table, read: Read, weights: Tensor | None = None) -> Tensor:
    """Call `read`, so that gradients reach the handle and the weights that it uses."""
    wanted = handle.requires_grad or (weights is not None and weights.requires_grad)
    if wanted and torch.is_grad_enabled():
        rows: Tensor = _ReadRows.apply(handle, weights, table, read)
        return rows
    return read(None)


def refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("keyrow tables have no second derivative: drop create_graph=True")


class _ReadRows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, handle: Tensor, weights: Tensor | None, table: Table, read: Read
    ) -> Tensor:
        ctx.table = table
        ctx.probe = _core.Probe()
        ctx.weights_shape = None if weights is None else weights.shape
        return read(ctx.probe)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        table: Table = ctx.table
        grad = grads[0].resolve_neg().contiguous()
        for_table = for_weights = None
        if ctx.needs_input_grad[0]:
            for_table = TableGradient(table, table._native.backward(ctx.probe, grad))
        if ctx.needs_input_grad[1]:
            for_weights = table._native.backward_weights(ctx.probe, grad).view(ctx.weights_shape)
        return for_table, for_weights, None, None
