"""A table lookup inside a compiled graph, alone or fused with the arithmetic that follows it.

A compiled graph holds only tensors. A lookup takes its handle's token, which has the handle's
number, and returns a ticket: a copy with a serial number, which keeps notes alive for the backward
pass. The ticket is written back to the token, so no lookup is dropped, reordered or merged with
another. The backward pass gives the handle a plain zero, and stashes the gradient for its hook.
Tokens and tickets stay on the CPU, so that reading them never waits for a GPU.
"""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from keyrow import _core
from keyrow._table import Table
from keyrow.fuse import _kernel
from keyrow.fuse._lookup import Lookup
from keyrow.nn._autograd import refuse_second_derivative
from keyrow.nn._handle import stash, table_by_number
from keyrow.nn._replay import is_first_run


def is_traceable(keys: object) -> bool:
    """Tell whether these keys can go into a graph. The eager path deals with all others."""
    if not isinstance(keys, Tensor) or keys.dtype not in (torch.int64, torch.int32):
        return False
    plain = keys.layout is torch.strided and not keys.is_nested
    return plain and (keys.is_cpu or keys.is_cuda) and keys.ndim < 6


def traced_lookup(handle: Any, keys: Tensor, insert: bool) -> Tensor:
    lookup = torch.ops.keyrow.lookup.default
    token, traits = handle._keyrow_token, handle._keyrow_traits
    rows: Tensor = lookup(handle, token, keys, insert, *traits, "", "", [])[0]
    return rows


@dataclass
class _Notes:
    """What a backward pass needs. It has `rows` as a copy, or `reread` to find them again."""

    table: Table
    probe: _core.Probe
    rows: Tensor | None = None
    reread: tuple[Tensor, Tensor, _core.Probe] | None = None


_serials = itertools.count()
_notes: dict[int, _Notes] = {}


class _Function(torch.autograd.Function):
    """The kernel's first input is the rows. Here the handle stands for them."""

    @staticmethod
    def forward(ctx: Any, lookup: Lookup, trains: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        wanted = tuple(i for i, x in enumerate(inputs) if trains and x.requires_grad)
        ctx.key, ctx.wanted = (lookup.graph, lookup.template), wanted
        inputs = (_kernel.hollow(inputs[0], (*lookup.keys.shape, lookup.dim)), *inputs[1:])
        *outputs, ticket = torch.ops.keyrow.read(
            *ctx.key, inputs, wanted, lookup.token, lookup.keys, lookup.insert, lookup.settled
        )
        lookup.token.copy_(ticket)
        if wanted and lookup.graph:
            inputs = tuple(_kernel.to_save(_kernel.kernel_for(*ctx.key), wanted, inputs))
        ctx.save_for_backward(ticket, *inputs)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        ticket, *inputs = ctx.saved_tensors
        given = _kernel.defined(grads)
        results = torch.ops.keyrow.read_backward(
            *ctx.key, [*inputs, *given.values()], ctx.wanted, list(given), ticket
        )
        found = dict(zip(ctx.wanted, results, strict=True))
        return None, None, *map(found.get, range(len(inputs)))


def _lookup(*arguments: Any) -> list[Tensor]:
    lookup = Lookup(*arguments)
    return list(_Function.apply(lookup, torch.is_grad_enabled(), lookup.handle, *lookup.inputs))


def _read(
    text: str,
    template: str,
    inputs: list[Tensor],
    wanted: Sequence[int],
    token: Tensor,
    keys: Tensor,
    insert: bool,
    settled: bool,
) -> list[Tensor]:
    number, serial = token.tolist()[0], next(_serials)
    notes = _Notes(table_by_number(number), _core.Probe())
    table, probe = notes.table._native, notes.probe if wanted else None
    keys = keys.to(torch.int64).contiguous()
    insert = insert and is_first_run(notes.table, [(keys,)])
    kernel = _kernel.kernel_for(text, template) if text else None
    needs_rows = kernel and wanted and _kernel.read_by_gradient(kernel, tuple(wanted))[0]
    if kernel is None:
        outputs = [table.lookup(keys, insert, probe)]
    elif needs_rows and not (settled and insert):  # A later lookup may change what these keys read.
        notes.rows = table.lookup(keys, insert, probe)
        outputs = kernel.program(notes.rows, *inputs[1:])
    else:
        program = _kernel.over_rows(kernel, notes.table.dtype).program
        outputs, numbers = program.read(table, keys, insert, probe, *inputs[1:])
        if needs_rows:
            notes.reread = (keys.clone(), numbers, _witness(table))

    ticket = token.new_tensor((number, serial))
    if wanted:
        _notes[serial] = notes
        weakref.finalize(ticket.untyped_storage(), _notes.pop, serial)
    return [*outputs, ticket]


def _witness(table: _core.Table) -> _core.Probe:
    """Return a probe of no keys, for `backward_weights` to refuse once any row has changed."""
    probe = _core.Probe()
    table.lookup(torch.empty(0, dtype=torch.int64, device="cpu"), False, probe)
    return probe


def _read_backward(
    text: str,
    template: str,
    inputs: list[Tensor],
    wanted: Sequence[int],
    given: Sequence[int],
    ticket: Tensor,
) -> list[Tensor]:
    number, serial = ticket.tolist()
    notes = _notes[serial]
    table = notes.table._native
    grads = inputs[1:]
    if text:
        kernel = _kernel.kernel_for(text, template)
        grads = _gradients(_kernel.gradient_of(kernel, tuple(wanted), tuple(given)), notes, inputs)
    if wanted[0] == 0:
        stash(number, table.backward(notes.probe, grads[0].contiguous()))
        grads[0] = inputs[0].new_zeros(1)
    return grads


def _gradients(kernel: _kernel.Kernel, notes: _Notes, inputs: list[Tensor]) -> list[Tensor]:
    if notes.reread is None:
        return kernel.program(inputs[0] if notes.rows is None else notes.rows, *inputs[1:])
    keys, numbers, witness = notes.reread
    table = notes.table._native
    table.backward_weights(witness, inputs[0].new_empty(0))
    program = _kernel.over_rows(kernel, notes.table.dtype).program
    grads, found = program.read(table, keys, False, None, *inputs[1:])
    if not torch.equal(found.view(torch.int32), numbers.view(torch.int32)):
        raise RuntimeError(
            "a key was erased between the forward and the backward pass, and a gradient needs its "
            "row; erase keys after the backward pass"
        )
    return grads


def _fake_read(text: str, template: str, inputs: list[Tensor], *_: Any) -> list[Tensor]:
    rows = inputs[0]
    outputs = _kernel.fake_outputs(text, template, inputs) if text else [rows.new_empty(rows.shape)]
    return [*outputs, rows.new_empty(2, dtype=torch.int64, device="cpu")]


def _fake_read_backward(
    text: str, template: str, inputs: list[Tensor], wanted: Sequence[int], *_: Any
) -> list[Tensor]:
    return [inputs[i].new_empty(inputs[i].shape if i else 1) for i in wanted]


_KERNEL = "str graph, str template, Tensor[] inputs"
torch.library.define(
    "keyrow::lookup",
    "(Tensor handle, Tensor(a!) token, Tensor keys, bool insert, int dim, str dtype, bool settled, "
    f"{_KERNEL}) -> Tensor[]",
)
torch.library.impl("keyrow::lookup", "CompositeImplicitAutograd", _lookup)
for _name, _rest, _real, _fake in (
    ("read", "Tensor token, Tensor keys, bool insert, bool settled", _read, _fake_read),
    ("read_backward", "int[] given, Tensor ticket", _read_backward, _fake_read_backward),
):
    _schema = f"({_KERNEL}, int[] wanted, {_rest}) -> Tensor[]"
    _kernel.define_operator(f"keyrow::{_name}", _schema, _real, _fake)
