"""One rank's share of a table, and the messages between the ranks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from keyrow import _core
from keyrow._rows import Entries

_dense_only = ContextVar("dense_only", default=False)
_PER_ROW = ("keys", "values", "state", "counters", "last_use", "filter_flags", "exported")
_PER_WAITING_KEY = ("waiting_keys", "waiting_counters", "waiting_last_use")


@dataclass(frozen=True)
class Shard:
    """The keys that hash to one of the ranks of a group."""

    rank: int
    ranks: int
    group: Any = None

    def share(self, total: int | None) -> int | None:
        return None if total is None else (total + self.ranks - 1 - self.rank) // self.ranks

    def select(self, entries: Entries) -> Entries:
        """Return `entries` with this shard's keys alone."""
        for names in (_PER_ROW, _PER_WAITING_KEY):
            if names[0] in entries:
                keys = np.ascontiguousarray(entries[names[0]], np.int64)
                entries = _take(entries, names, _core.owners(keys, self.ranks) == self.rank)
        return entries

    def all_gather(self, scalar: Tensor) -> Tensor:
        scalars = scalar.new_empty(self.ranks, 1, device="cpu")
        dist.all_gather(list(scalars), scalar.reshape(1).cpu(), self.group)
        return scalars.to(scalar.device)

    def all_rows(self, rows: Tensor) -> Tensor:
        parts: list[Any] = [None] * self.ranks
        dist.all_gather_object(parts, rows.cpu(), self.group)
        return torch.cat(parts).to(rows.device)

    def all_to_all(self, message: Tensor, sent: list[int], received: list[int]) -> Tensor:
        answer = message.new_empty(sum(received))
        dist.all_to_all_single(answer, message, received, sent, self.group)
        return answer


def _take(entries: Entries, names: Sequence[str], which: Any) -> Entries:
    return entries | {name: entries[name][which] for name in names if name in entries}


@contextmanager
def without_tables() -> Iterator[None]:
    """Leave tables out of state dicts, for a checkpoint that holds their shards apart."""
    token = _dense_only.set(True)
    try:
        yield
    finally:
        _dense_only.reset(token)


def tables_left_out() -> bool:
    return _dense_only.get()
