"""Tells a lookup from its second run under activation checkpointing, which must change nothing."""

from collections.abc import Iterable

import torch
from torch import Tensor

from keyrow._table import Table


def is_first_run(table: Table, keys: Iterable[Tensor]) -> bool:
    """Call this once for each lookup that would insert."""
    backward_pass = torch._C._current_graph_task_id()
    if table._settled:
        return backward_pass == -1

    # Here a later lookup may have changed what the keys read, so only the latest can run again.
    lookup = [(part.numel(), int(part.sum())) for part in keys]
    latest, replayed_in = table._latest
    if backward_pass != -1 and (lookup != latest or backward_pass == replayed_in):
        raise RuntimeError(
            f"Activation checkpointing runs a lookup in {table!r} again, but a later lookup may "
            "have admitted or evicted its keys. Move the lookup out of the checkpoint, or look "
            "all of the step's keys up in one call, as keyrow.nn.EmbeddingCollection does."
        )
    table._latest = (lookup, backward_pass)
    return backward_pass == -1
