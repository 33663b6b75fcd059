"""One rank's share of a table, and the messages between the ranks."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from keyrow import _core
from keyrow._rows import Entries
from keyrow.nn import _background

_CPU = torch.device("cpu")
_dense_only = ContextVar("dense_only", default=False)
_PER_ROW = ("keys", "values", "state", "counters", "last_use", "filter_flags", "exported")
_PER_WAITING_KEY = ("waiting_keys", "waiting_counters", "waiting_last_use")


class Call(NamedTuple):
    """What all ranks must be doing at once."""

    action: str
    tables: tuple[int, ...] = ()
    details: object = None


@dataclass(frozen=True, eq=False)
class Shard:
    """The keys that hash to one of the ranks of a group."""

    rank: int
    ranks: int
    group: Any = None
    """A Gloo group, for all that is in main memory."""
    nccl: tuple[Any, torch.device] | None = None
    """The group and the GPU that keys, rows and gradients take instead, if all ranks have one."""
    sent_as: str = "float32"
    """The dtype in which rows and gradients travel."""
    handles: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """A weak reference to each table's handle, by name, in the order of the tables' numbers."""
    token: Tensor = field(default_factory=lambda: torch.tensor([-1, 0], device="cpu"))
    """Each read in a compiled graph writes it, and so keeps its place among the others."""

    def share(self, total: int | None) -> int | None:
        return None if total is None else (total + self.ranks - 1 - self.rank) // self.ranks

    def select(self, entries: Entries) -> Entries:
        """Return `entries` with this shard's keys alone."""
        for names in (_PER_ROW, _PER_WAITING_KEY):
            if names[0] in entries:
                keys = np.ascontiguousarray(entries[names[0]], np.int64)
                entries = _take(entries, names, _core.owners(keys, self.ranks) == self.rank)
        return entries

    def meet(self, call: Call, words: Tensor | None = None) -> Tensor:
        """Swap a row of int64 words with each rank. Raise on all unless all are in this call.

        Each collective call starts here. Its message has one size whatever the call, because
        messages of different sizes would abort the process.
        """
        _background.catch_up()
        count = 0 if words is None else words.shape[1]
        width = 1 + max(len(self.handles), 3)
        mine = torch.full((self.ranks, width), zlib.crc32(repr(call).encode()), device="cpu")
        if words is not None:
            mine[:, 1 : 1 + count] = words
        theirs = torch.empty_like(mine)
        dist.all_to_all_single(theirs, mine, group=self.group)
        if len(set(theirs[:, 0].tolist())) > 1:
            raise self._disagreement(call)
        return theirs[:, 1 : 1 + count].contiguous()

    def _disagreement(self, call: Call) -> RuntimeError:
        names = [list(self.handles)[number] for number in dict.fromkeys(call.tables)]
        mine = f"{call.action}{f' of {names}' if names else ''}"
        calls: list[Any] = [None] * self.ranks
        dist.all_gather_object(calls, (mine, call), self.group)
        other = next(rank for rank, each in enumerate(calls) if each[1] != calls[0][1])
        return RuntimeError(
            f"The ranks disagree on a keyrow call: rank 0 is in {calls[0][0]}, and rank {other} in "
            f"{calls[other][0]}. All ranks must call the same modules with the same features, in "
            "the same order and mode. A rank with no data passes an empty batch, as "
            "keyrow.distributed.until_all_end does."
        )

    def all_gather(self, call: Call, scalar: Tensor) -> Tensor:
        word = scalar.detach().to("cpu", torch.float64).reshape(1, 1).view(torch.int64)
        return self.meet(call, word).view(torch.float64).to(scalar)

    def all_rows(self, call: Call, rows: Tensor) -> Tensor:
        self.meet(call)
        parts: list[Any] = [None] * self.ranks
        dist.all_gather_object(parts, rows.cpu(), self.group)
        return torch.cat(parts).to(rows.device)

    def all_to_all(self, message: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Return what the ranks sent, on the message's device."""
        group, device = self.nccl or (self.group, _CPU)
        sending = message.to(device)
        answer: Tensor = _core.empty_message(sending, sum(received))
        dist.all_to_all_single(answer, sending, received, sent, group)
        return answer.to(message.device)


def exchange_device(handles: Iterable[Tensor | None]) -> torch.device:
    """Return where the messages of these tables are made."""
    devices = {handle.device for handle in handles if handle is not None}
    return devices.pop() if len(devices) == 1 else _CPU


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
