"""A pass over several tables in a compiled graph. `_compiled.py` explains tokens and tickets."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow.nn._autograd import refuse_second_derivative
from keyrow.nn._features import Feature
from keyrow.nn._handle import stash, table_by_number
from keyrow.nn._pass import Pass, Request

_MODES = (None, "sum", "mean", "max")
_NO_OFFSETS, _STARTS, _STARTS_AND_END = range(3)
_serials = itertools.count()
_passes: dict[int, Pass] = {}


def read_traced(handles: list[Any], requests: list[Request]) -> Sequence[Tensor]:
    """An operator takes flat lists, so `plan` says which tensors make up each request."""
    plan: list[int] = []
    ids: list[Tensor] = []
    for table, mode, insert, features, weights in requests:
        plan += [table.dim, _MODES.index(mode), insert, weights is not None, len(features)]
        for keys, offsets, starts_only, _ in features:
            plan += [
                _NO_OFFSETS if offsets is None else _STARTS if starts_only else _STARTS_AND_END
            ]
            ids += [keys] if offsets is None else [keys, offsets]
    tokens = [handle._keyrow_token for handle in handles]
    all_weights = [request.weights for request in requests if request.weights is not None]
    rows: list[Tensor] = torch.ops.keyrow.tables.default(
        handles, tokens, [int(n) for n in plan], ids, all_weights
    )
    return rows


def _unpack(plan: Sequence[int], ids: list[Tensor], weights: list[Tensor]) -> list[Any]:
    """Return the requests, with each table's dim in its place."""
    numbers, tensors, scales = iter(plan), iter(ids), iter(weights)
    requests = []
    for dim in numbers:
        mode, insert, weighted, count = itertools.islice(numbers, 4)
        features = [
            Feature(next(tensors), None if form == _NO_OFFSETS else next(tensors), form == _STARTS)
            for form in itertools.islice(numbers, count)
        ]
        requests.append(
            (dim, _MODES[mode], bool(insert), features, next(scales) if weighted else None)
        )
    return requests


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        tokens, plan, ids, trains = call
        weights = list(inputs[len(tokens) :])
        ctx.wanted = [trains and x.requires_grad for x in inputs]
        ctx.weighted = [request[-1] is not None for request in _unpack(plan, ids, weights)]
        ctx.sizes = [w.shape[0] for w in weights]
        *rows, ticket = torch.ops.keyrow.read_tables(tokens, plan, ids, weights, any(ctx.wanted))
        for token, copy in zip(tokens, ticket, strict=True):
            token.copy_(copy)
        ctx.save_for_backward(ticket)
        ctx.set_materialize_grads(False)
        return tuple(rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        inputs = [*range(len(grads)), *itertools.compress(range(len(grads)), ctx.weighted)]
        wanted = [i for i, t in enumerate(inputs) if ctx.wanted[i] and grads[t] is not None]
        sizes = [1] * len(grads) + ctx.sizes
        results = torch.ops.keyrow.read_tables_backward(
            ctx.saved_tensors[0],
            [grads[inputs[i]] for i in wanted],
            [inputs[i] for i in wanted],
            [i >= len(grads) for i in wanted],
            [sizes[i] for i in wanted],
        )
        return None, *map(dict(zip(wanted, results, strict=True)).get, range(len(inputs)))


def _tables(
    handles: list[Tensor],
    tokens: list[Tensor],
    plan: list[int],
    ids: list[Tensor],
    weights: list[Tensor],
) -> list[Tensor]:
    return list(_Function.apply((tokens, plan, ids, torch.is_grad_enabled()), *handles, *weights))


def _read(
    tokens: list[Tensor], plan: list[int], ids: list[Tensor], weights: list[Tensor], training: bool
) -> list[Tensor]:
    numbers, serial = [token.tolist()[0] for token in tokens], next(_serials)
    ids, weights = ([x.contiguous() for x in tensors] for tensors in (ids, weights))
    unpacked = zip(numbers, _unpack(plan, ids, weights), strict=True)
    run = Pass([Request(table_by_number(n), *request[1:]) for n, request in unpacked], training)
    rows = run.forward()
    ticket = tokens[0].new_tensor([(number, serial) for number in numbers])
    if training:
        _passes[serial] = run
        weakref.finalize(ticket.untyped_storage(), _passes.pop, serial)
    return [*rows, ticket]


def _read_backward(
    ticket: Tensor, grads: list[Tensor], tables: list[int], of_weights: list[bool], _: list[int]
) -> list[Tensor]:
    """Result i is for the handle or the weights of `tables[i]`, whose output has `grads[i]`."""
    copies = ticket.tolist()
    given, wanted = (
        dict(zip(tables, grads, strict=True)),
        list(zip(tables, of_weights, strict=True)),
    )
    each = range(len(copies))
    pending, for_weights = _passes[copies[0][1]].backward(
        [given.get(t) for t in each],
        *([(t, kind) in wanted for t in each] for kind in (False, True)),
    )
    for (number, _serial), gradient in zip(copies, pending, strict=True):
        if gradient:
            stash(number, gradient)
    results: list[Any] = [for_weights[t] if kind else given[t].new_zeros(1) for t, kind in wanted]
    return results


def _fake_read(
    tokens: list[Tensor], plan: list[int], ids: list[Tensor], weights: list[Tensor], _: bool
) -> list[Tensor]:
    rows = [
        features[0].keys.new_empty(
            (sum(f.bags if mode else f.keys.numel() for f in features), dim), dtype=torch.float32
        )
        for dim, mode, _, features, _ in _unpack(plan, ids, weights)
    ]
    return [*rows, tokens[0].new_empty(len(tokens), 2)]


def _fake_read_backward(ticket: Tensor, grads: list[Tensor], *arguments: Any) -> list[Tensor]:
    return [grad.new_empty(size) for grad, size in zip(grads, arguments[-1], strict=True)]


_REQUESTS = "int[] plan, Tensor[] ids, Tensor[] weights"
torch.library.define(
    "keyrow::tables", f"(Tensor[] handles, Tensor(a!)[] tokens, {_REQUESTS}) -> Tensor[]"
)
torch.library.impl("keyrow::tables", "CompositeImplicitAutograd", _tables)
for _name, _schema, _real, _fake in (
    ("read_tables", f"Tensor[] tokens, {_REQUESTS}, bool training", _read, _fake_read),
    (
        "read_tables_backward",
        "Tensor ticket, Tensor[] grads, int[] tables, bool[] of_weights, SymInt[] sizes",
        _read_backward,
        _fake_read_backward,
    ),
):
    torch.library.define(
        f"keyrow::{_name}", f"({_schema}) -> Tensor[]", tags=torch.Tag.cudagraph_unsafe
    )
    torch.library.impl(f"keyrow::{_name}", ("CPU", "CUDA"), _real)
    torch.library.register_fake(f"keyrow::{_name}", _fake)
