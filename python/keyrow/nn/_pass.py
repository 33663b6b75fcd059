"""Reads a group of tables, local or sharded, in one native call, and takes gradients in one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from keyrow import _core
from keyrow.nn._features import Feature
from keyrow.nn._handle import Handle, deliver
from keyrow.nn._replay import inserting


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
        inserts = inserting(self.handles, trains, features)
        ranks = shard.ranks if shard else 0
        native = _core.Pass(tables, modes, inserts, features, concat, bool(wanted), ranks)
        self._native = native
        return native.exchange_forward(shard.all_to_all) if shard else native.forward(), ()

    def gradients(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Any]:
        """Return each handle's native gradient or None, and then those of the weights."""
        # DLPack cannot tell of a lazy negation.
        grads = [grad if grad is None else grad.resolve_neg() for grad in grads]
        if self._shard:
            return self._native.exchange_backward(grads, wanted, self._shard.all_to_all)
        return self._native.backward(grads, wanted)

    def backward(
        self, saved: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Tensor | None]:
        gradients = self.gradients(saved, grads, wanted)
        return deliver(self.handles, gradients) + gradients[len(self.handles) :]
