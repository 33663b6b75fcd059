"""Tells a lookup from its second run under activation checkpointing, which must change nothing."""

from collections.abc import Sequence
from typing import Any

import torch

from keyrow._table import Table


def is_first_run(table: Table, features: Sequence[Sequence[Any]]) -> bool:
    """Call this once for each lookup that would insert. Each feature starts with its keys."""
    backward_pass = torch._C._current_graph_task_id()
    if table._settled:
        return backward_pass == -1

    # Here a later lookup may have changed what the keys read, so only the latest can run again.
    # The sums stay tensors, so a GPU is waited for only when they are compared.
    lookup = [(keys.numel(), keys.sum()) for keys, *_ in features]
    latest, replayed_in = table._latest
    if backward_pass != -1 and (lookup != latest or backward_pass == replayed_in):
        raise RuntimeError(
            f"Activation checkpointing runs a lookup in {table!r} again, but a later lookup may "
            "have admitted or evicted its keys. Move the lookup out of the checkpoint, or look "
            "all of the step's keys up in one call, as keyrow.nn.EmbeddingCollection does."
        )
    table._latest = (lookup, backward_pass)
    return backward_pass == -1
