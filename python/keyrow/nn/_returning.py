"""Returns the gradients of sharded tables to their owners.

Ranks' losses may use different tables, so their backward passes run different nodes. Each node
therefore only leaves its message, and the ranks swap all of them when the backward pass ends.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow import _core, _torch
from keyrow.nn._gradient import TableGradient, require_zero
from keyrow.nn._handle import Handle
from keyrow.nn._shard import Call, Shard

# Autograd holds each until its backward pass ends or fails.
_outboxes: "weakref.WeakValueDictionary[tuple[Shard, int], _Outbox]" = weakref.WeakValueDictionary()


class _Outbox:
    """The messages of one backward pass, each split by rank."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.messages: list[Sequence[Tensor]] = []

    def swap(self, call: Call, last: bool) -> tuple[list[Any], bool]:
        """Return each table's gradient or None, and whether this was the last swap of all ranks."""
        shard, messages, self.messages = self.shard, self.messages, []
        sent = [sum(len(parts[rank]) for parts in messages) for rank in range(shard.ranks)]
        parts = [parts[rank] for rank in range(shard.ranks) for parts in messages]
        answers = shard.meet(call, torch.tensor([(size, last) for size in sent], device="cpu"))
        received, lasts = answers.T.tolist()
        message = torch.cat(parts) if parts else torch.empty(0, dtype=torch.float32, device="cpu")
        tables = [None if h is None else h.table._native for h in _handles(shard)]
        message = shard.all_to_all(message, sent, received)
        gradients = _core.receive_gradients(tables, message, shard.sent_as)
        return gradients, all(lasts)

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


def send(shard: Shard, handles: Sequence[Handle], parts: Sequence[Tensor]) -> list[Any]:
    """Send a node's message, and return the gradient that autograd is to give each handle."""
    numbers = tuple(handle.table._number for handle in handles)
    if _torch.fills_every_grad():
        outbox, call = expect_gradients(shard), Call("a backward pass")
        outbox.messages.append(parts)
        if not torch.is_anomaly_enabled() and not any(map(_torch.has_hooks, handles)):
            return [None] * len(handles)
    else:  # Only these handles can take a gradient, so all ranks must be at this node.
        outbox, call = _Outbox(shard), Call("the gradient of chosen inputs", numbers)
        outbox.messages.append(parts)
    gradients, _ = outbox.swap(call, last=False)
    own = []
    for number in numbers:
        own.append(gradients[number])
        gradients[number] = None
    _accumulate(shard, gradients)
    return own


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
