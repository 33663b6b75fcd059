"""Reads several tables, local or sharded, in one native call, and takes their gradients in one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from keyrow import _core
from keyrow._arguments import as_pooling
from keyrow._table import Table
from keyrow.nn._autograd import refuse_second_derivative
from keyrow.nn._features import Feature
from keyrow.nn._gradient import TableGradient
from keyrow.nn._replay import is_first_run
from keyrow.nn._shard import Messages


class Request(NamedTuple):
    """What to read from one table. The result has the rows of its features end to end."""

    table: Table
    mode: str | None
    insert: bool
    features: list[Feature]
    weights: Tensor | None
    """Those of all features, in place of their own."""


class Pass:
    """One forward pass, and what its backward pass needs."""

    def __init__(self, requests: Sequence[Request], training: bool) -> None:
        self.tables = [request.table for request in requests]
        shard = self.tables[0]._shard
        if any(table._shard is not shard for table in self.tables):
            raise RuntimeError(
                "Some of these tables are sharded and some not: parallelize them all"
            )
        native = [
            (
                table._native,
                mode and as_pooling(mode),
                insert and is_first_run(table, (feature.keys for feature in features)),
                weights,
                features,
            )
            for table, mode, insert, features, weights in requests
        ]
        self._native = _core.Pass(native, training, shard.ranks if shard else 0)
        self._messages = shard and Messages(shard, self._native, [t.dim for t in self.tables])

    def forward(self) -> list[Tensor]:
        return self._messages.forward() if self._messages else self._native.run()

    def backward(
        self, grads: Sequence[Tensor | None], tables: Sequence[bool], weights: Sequence[bool]
    ) -> tuple[list[_core.Gradient | None], list[Tensor | None]]:
        """Return the gradients of those tables and weights that are marked as wanted."""
        grads = [None if grad is None else grad.resolve_neg().contiguous() for grad in grads]
        wanted = [grad if flag else None for grad, flag in zip(grads, tables, strict=True)]
        return (self._messages or self._native).backward(wanted), [
            self._native.backward_weights(t, grads[t]) if flag and grads[t] is not None else None
            for t, flag in enumerate(weights)
        ]


@torch.compiler.disable
def read_eagerly(handles: list[Tensor], requests: list[Request]) -> Sequence[Tensor]:
    inputs = [*handles, *[request.weights for request in requests]]
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        rows: Sequence[Tensor] = _Function.apply(Pass(requests, training=True), *inputs)
        return rows
    return Pass(requests, training=False).forward()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Pass, *_: Tensor | None) -> tuple[Tensor, ...]:
        ctx.run = run
        ctx.set_materialize_grads(False)
        return tuple(run.forward())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        wanted = ctx.needs_input_grad[1:]
        pending, for_weights = ctx.run.backward(grads, wanted[: len(grads)], wanted[len(grads) :])
        pairs = zip(ctx.run.tables, pending, strict=True)
        return None, *[g and TableGradient(table, g) for table, g in pairs], *for_weights
