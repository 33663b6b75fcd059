"""Returns the gradients of sharded tables to their owners.

Ranks' losses may use different tables, so their backward passes run different nodes. Each node
therefore only leaves its message, and the ranks swap all of them when the backward pass ends.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from keyrow import _core, _torch
from keyrow.nn._gradient import TableGradient, require_zero
from keyrow.nn._handle import Handle
from keyrow.nn._shard import Call, Shard, exchange_device

# Autograd holds each until its backward pass ends or fails.
_outboxes: "weakref.WeakValueDictionary[tuple[Shard, int], _Outbox]" = weakref.WeakValueDictionary()


class Parts(NamedTuple):
    """Words with a part for each rank in turn."""

    words: Tensor
    sizes: list[int]


class Message(NamedTuple):
    """One node's gradients."""

    heads: Parts
    rows: Parts


class _Outbox:
    """The messages of one backward pass."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.messages: list[Message] = []

    def swap(self, call: Call, last: bool) -> tuple[list[Any], bool]:
        """Return each table's gradient or None, and whether this was the last swap of all ranks."""
        shard, messages, self.messages = self.shard, self.messages, []
        handles = _handles(shard)
        with _torch.plain_tensors():
            device = exchange_device(handles)
        heads, heads_sent = _by_rank([m.heads for m in messages], shard.ranks, torch.device("cpu"))
        rows, rows_sent = _by_rank([m.rows for m in messages], shard.ranks, device)
        sizes = torch.tensor([heads_sent, rows_sent, [last] * shard.ranks], device="cpu")
        heads_received, rows_received, lasts = shard.meet(call, sizes.T).T.tolist()
        theirs = heads.new_empty(sum(heads_received))
        sending: Any = dist.all_to_all_single(
            theirs, heads, heads_received, heads_sent, shard.group, async_op=True
        )
        rows = shard.all_to_all(rows, rows_sent, rows_received)
        sending.wait()
        tables = [None if handle is None else handle.table._native for handle in handles]
        return _core.receive_gradients(tables, theirs, rows, shard.sent_as), all(lasts)

    def finish(self) -> None:
        done = False
        while not done:
            gradients, done = self.swap(Call("a backward pass"), last=True)
            _accumulate(self.shard, gradients)


def expect_gradients(shard: Shard) -> _Outbox:
    """Have this backward pass end with a swap, even if it reaches none of the tables."""
    key = (shard, _torch.backward_pass())
    if (outbox := _outboxes.get(key)) is None:
        outbox = _outboxes[key] = _Outbox(shard)
        _torch.after_backward(outbox.finish)
    return outbox


def send(shard: Shard, handles: Sequence[Handle], message: Message) -> list[Any]:
    """Send a node's message, and return the gradient that autograd is to give each handle."""
    numbers = tuple(handle.table._number for handle in handles)
    if _torch.fills_every_grad():
        outbox, call = expect_gradients(shard), Call("a backward pass")
        outbox.messages.append(message)
        if not torch.is_anomaly_enabled() and not any(map(_torch.has_hooks, handles)):
            return [None] * len(handles)
    else:  # Only these handles can take a gradient, so all ranks must be at this node.
        outbox, call = _Outbox(shard), Call("the gradient of chosen inputs", numbers)
        outbox.messages.append(message)
    gradients, _ = outbox.swap(call, last=False)
    own = []
    for number in numbers:
        own.append(gradients[number])
        gradients[number] = None
    _accumulate(shard, gradients)
    return own


def _by_rank(messages: Sequence[Parts], ranks: int, device: torch.device) -> Parts:
    """Join the messages' parts for each rank."""
    sizes = [sum(message.sizes[rank] for message in messages) for rank in range(ranks)]
    if not messages:
        return Parts(torch.empty(0, dtype=torch.float32, device=device), sizes)
    if len(messages) == 1:
        return Parts(messages[0].words.to(device), sizes)
    split = [message.words.to(device).split(message.sizes) for message in messages]
    return Parts(torch.cat([parts[rank] for rank in range(ranks) for parts in split]), sizes)


def _handles(shard: Shard) -> list[Handle | None]:
    return [handle() for handle in shard.handles.values()]


def _accumulate(shard: Shard, gradients: Sequence[Any]) -> None:
    with _torch.plain_tensors():
        for handle, pending in zip(_handles(shard), gradients, strict=True):
            if handle is None or pending is None or not handle.requires_grad:
                continue
            if isinstance(grad := handle.grad, TableGradient):
                grad.pending.add(pending)
            else:
                require_zero(0 if grad is None else grad)
                handle.grad = TableGradient(handle.table, pending)
