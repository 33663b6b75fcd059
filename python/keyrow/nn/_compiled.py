"""A read of tables inside a compiled graph, alone or fused with the arithmetic that follows it.

A compiled graph holds only tensors. A read takes each handle's token, which has the handle's
number, and returns a ticket: a copy with a serial number, which keeps the pass alive for its
backward pass. The ticket is written back to the tokens, so no read is dropped, reordered or merged
with another. The backward pass gives a handle a plain zero, and stashes the gradient for its hook.
Tokens and tickets stay on the CPU, so that reading them never waits for a GPU.
"""

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from keyrow import _torch
from keyrow._operators import define_operator, hollow
from keyrow.nn._autograd import differentiable
from keyrow.nn._features import Feature, as_native, result_shape, weights_of
from keyrow.nn._guard import HARMLESS
from keyrow.nn._handle import Handle
from keyrow.nn._pass import Pass

_serials = itertools.count()
_passes: dict[int, Any] = {}


class Entry(NamedTuple):
    """What a graph knows of one feature and its table."""

    dim: int
    dtype: str
    settled: bool
    mode: str | None
    trains: bool
    has_offsets: bool
    has_weights: bool
    starts_only: bool
    work: str = "all"
    """The fuser may split a lookup: "keys" only inserts and counts, and "rows" only reads."""


def read_traced(
    handles: list[Handle],
    modes: list[str | None],
    trains: list[bool],
    features: list[Feature],
    concat: bool,
) -> Sequence[Tensor]:
    """An operator takes flat lists, so a plan in text says which tensors make up each feature."""
    lines, ids = [], []
    for f, (keys, offsets, weights, starts_only) in enumerate(features):
        flags = f"{trains[f]} {offsets is not None} {weights is not None} {starts_only}"
        lines.append(f"{handles[f].traits} {modes[f]} {flags}")
        ids += [keys] if offsets is None else [keys, offsets]
    tokens = [handle.token for handle in handles]
    if shard := handles[0].table._shard:
        tokens.append(shard.token)
    results: list[Tensor] = torch.ops.keyrow.lookup.default(
        handles, tokens, ids, ";".join(lines), concat, weights_of(features), "", ""
    )
    return results


@functools.cache
def entries_of(plan: str) -> list[Entry]:
    words = {"True": True, "False": False, "None": None}
    lines: list[list[Any]] = [line.split() for line in plan.split(";")]
    return [Entry(int(dim), *(words.get(w, w) for w in rest)) for dim, *rest in lines]  # type: ignore[arg-type]


def features_of(plan: str, ids: Sequence[Any], inputs: Sequence[Any]) -> list[Feature]:
    tensors, weights = iter(ids), iter(inputs)
    return [
        (
            next(tensors),
            next(tensors) if entry.has_offsets else None,
            next(weights) if entry.has_weights else None,
            entry.starts_only,
        )
        for entry in entries_of(plan)
    ]


def _fuser() -> Any:
    from keyrow.fuse import _fused_pass  # Only a graph that the fuser has rewritten needs it.

    return _fused_pass


class _TracedRead(NamedTuple):
    """Records a read in the graph. With a `kernel`, the results are that kernel's on the rows."""

    devices: list[torch.device]
    tokens: list[Tensor]
    ids: list[Tensor]
    plan: str
    concat: bool
    kernel: tuple[str, str]

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        entries = entries_of(self.plan)
        others = inputs[len(entries) :]
        *results, ticket = torch.ops.keyrow.read(
            self.tokens, self.ids, self.plan, self.concat, others, *self.kernel, wanted
        )
        for token, copy in zip(self.tokens, ticket.unbind(), strict=True):
            token.copy_(copy)
        if not wanted:
            return results, ()
        if self.kernel[0]:
            return results, [ticket, *_fuser().to_save(entries[0], self.kernel, wanted, others)]
        return results, [ticket, *(hollow(x, x.shape) for x in others)]

    def backward(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Tensor | None]:
        ticket, *others = saved
        given = [grad is not None for grad in grads]
        if not (self.concat or self.kernel[0]):  # An unused result gives no gradient, not a zero.
            weighted = (entry.has_weights for entry in entries_of(self.plan))
            used = [*given, *itertools.compress(given, weighted)]
            wanted = tuple(a and b for a, b in zip(wanted, used, strict=True))
        defined = [grad for grad in grads if grad is not None]
        found = iter(torch.ops.keyrow.read_backward(ticket, others, defined, given, wanted))
        pairs = zip(self.devices, wanted, strict=True)
        return [next(found).to(device) if flag else None for device, flag in pairs]


def _lookup(
    handles: list[Tensor],
    tokens: list[Tensor],
    ids: list[Tensor],
    plan: str,
    concat: bool,
    inputs: list[Tensor],
    graph: str,
    template: str,
) -> list[Tensor]:
    with _torch.plain_tensors():
        inputs = [*handles, *inputs]
        devices = [x.device for x in inputs]
        read = _TracedRead(devices, tokens, ids, plan, concat, (graph, template))
        if entries_of(plan)[0].work == "keys":
            return list(read.forward(inputs, ())[0])
        return list(differentiable(read, inputs))


def _read(
    tokens: list[Tensor],
    ids: list[Tensor],
    plan: str,
    concat: bool,
    inputs: list[Tensor],
    graph: str,
    template: str,
    wanted: list[bool],
) -> list[Tensor]:
    numbers, serial = [token.tolist()[0] for token in tokens], next(_serials)
    entries = entries_of(plan)
    handles = [Handle.by_number(number) for number in numbers[: len(entries)]]
    features = list(map(as_native, features_of(plan, ids, inputs)))
    trains = [entry.trains and entry.work != "rows" for entry in entries]
    ticket = tokens[0].new_tensor([(number, serial) for number in numbers])
    if entries[0].work == "keys":
        _fuser().resolve(handles[0], trains[0], features)
        return [ticket]
    if graph:
        run = _fuser().FusedPass(handles[0], entries[0], features[0], (graph, template))
    else:
        run = Pass(handles, [entry.mode for entry in entries], trains, features, concat)
    results, _ = run.forward(inputs, tuple(wanted))
    if wanted:
        for handle in itertools.compress(handles, wanted):
            handle.expect_stash()
        _passes[serial] = run
        weakref.finalize(ticket.untyped_storage(), _passes.pop, serial)
    return [*results, ticket]


def _read_backward(
    ticket: Tensor, inputs: list[Tensor], grads: list[Tensor], given: list[bool], wanted: list[bool]
) -> list[Tensor]:
    run, defined = _passes[ticket.tolist()[0][1]], iter(grads)
    found = run.gradients(inputs, [next(defined) if flag else None for flag in given], (*wanted,))
    for f, handle in enumerate(run.handles):
        if found[f] is not None:
            handle.stash(found[f])
        found[f] = grads[0].new_zeros(1, dtype=torch.float32)
    return list(itertools.compress(found, wanted))


def _fake_read(
    tokens: list[Tensor],
    ids: list[Tensor],
    plan: str,
    concat: bool,
    inputs: list[Tensor],
    graph: str,
    template: str,
    wanted: list[bool],
) -> list[Tensor]:
    if torch.compiler.is_exporting():
        raise RuntimeError(_torch.NOT_EXPORTABLE)
    entries = entries_of(plan)
    results = [
        feature[0].new_empty(result_shape(feature, entry.mode, entry.dim), dtype=torch.float32)
        for entry, feature in zip(entries, features_of(plan, ids, inputs), strict=True)
        if entry.work != "keys"
    ]
    if graph:
        others = inputs[entries[0].has_weights :]
        results = _fuser().fake_outputs(graph, template, [*results, *others])
    elif concat:
        results = [torch.cat(results, -1)]
    return [*results, tokens[0].new_empty(len(tokens), 2)]


def _fake_read_backward(
    ticket: Tensor, inputs: list[Tensor], grads: list[Tensor], given: list[bool], wanted: list[bool]
) -> list[Tensor]:
    zeros = [grads[0].new_empty(1, dtype=torch.float32) for _ in wanted[len(inputs) :]]
    return list(itertools.compress([*zeros, *(x.new_empty(x.shape) for x in inputs)], wanted))


_READ = "Tensor[] ids, str plan, bool concat, Tensor[] inputs, str graph, str template"
torch.library.define(
    "keyrow::lookup", f"(Tensor[] handles, Tensor(a!)[] tokens, {_READ}) -> Tensor[]"
)
torch.library.impl("keyrow::lookup", "CompositeImplicitAutograd", _lookup)
HARMLESS.add(torch.ops.keyrow.lookup.default)
define_operator(
    "keyrow::read", f"(Tensor[] tokens, {_READ}, bool[] wanted) -> Tensor[]", _read, _fake_read
)
define_operator(
    "keyrow::read_backward",
    "(Tensor ticket, Tensor[] inputs, Tensor[] grads, bool[] given, bool[] wanted) -> Tensor[]",
    _read_backward,
    _fake_read_backward,
)
