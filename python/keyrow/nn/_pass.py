"""Reads a group of tables, local or sharded, in one native call, and takes gradients in one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from keyrow import _core
from keyrow.nn._background import catch_up
from keyrow.nn._features import Feature
from keyrow.nn._handle import Handle, deliver
from keyrow.nn._replay import inserting
from keyrow.nn._returning import Message, Parts, send
from keyrow.nn._shard import Call


class Pass:
    """One forward pass, and what its backward pass needs. Each list has an entry a feature."""

    def __init__(
        self,
        handles: list[Handle],
        modes: list[str | None],
        trains: list[bool],
        features: list[Feature],
        concat: bool,
    ) -> None:
        self.handles = handles
        self._arguments: Any = (modes, trains, features, concat)

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[list[Tensor], tuple[()]]:
        # The backward pass has no use for the batch, so it is let go.
        (modes, trains, features, concat), self._arguments = self._arguments, None
        shard = self._shard = self.handles[0].table._shard
        tables = []
        for handle in self.handles:
            if handle.table._shard is not shard:
                raise RuntimeError("Some of these tables are sharded and some not: shard them all")
            tables.append(handle.table._native)
        if shard:
            catch_up()
        inserts = inserting(self.handles, trains, features)
        ranks, sent_as = (shard.ranks, shard.sent_as) if shard else (0, "")
        native = _core.Pass(tables, modes, inserts, features, concat, bool(wanted), ranks, sent_as)
        self._native = native
        return self._exchange(inserts) if shard else native.forward(), ()

    def _exchange(self, inserts: list[bool]) -> list[Tensor]:
        # By table, because a rank may lack some of the features that share one.
        shard, by_table = self._shard, dict(zip(self._numbers(), inserts, strict=True))
        call = Call("a training lookup" if any(inserts) else "a lookup", tuple(by_table), by_table)
        return self._native.exchange_forward(
            lambda counts: shard.meet(call, counts.view(shard.ranks, -1)), shard.all_to_all
        )

    def _numbers(self) -> list[int]:
        return [handle.table._number for handle in self.handles]

    def gradients(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Any]:
        """Return each handle's native gradient or None, and then those of the weights."""
        # DLPack cannot tell of a lazy negation.
        grads = [grad if grad is None else grad.resolve_neg() for grad in grads]
        if not self._shard:
            return self._native.backward(grads, wanted)
        numbers = self._numbers()
        heads, rows, sizes, gradients = self._native.exchange_backward(grads, wanted, numbers)
        message = Message(Parts(heads, [len(heads) // len(sizes)] * len(sizes)), Parts(rows, sizes))
        return send(self._shard, self.handles, message) + gradients[len(self.handles) :]

    def backward(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Tensor | None]:
        gradients = self.gradients(saved, grads, wanted)
        return deliver(self.handles, gradients) + gradients[len(self.handles) :]
