"""Decides which lookups insert. One that activation checkpointing runs again must not."""

from collections.abc import Sequence

import torch
from torch import Tensor

from keyrow import _torch
from keyrow._table import Table
from keyrow.nn._features import Feature
from keyrow.nn._handle import Handle


def inserting(
    handles: Sequence[Handle], trains: list[bool], features: Sequence[Feature]
) -> list[bool]:
    """Call this once for each run of a lookup. The lists have an entry for each feature."""
    if torch.is_inference_mode_enabled():
        trains = [False] * len(trains)
    backward_pass = _torch.backward_pass()
    unsettled: dict[Table, None] = {}
    keys = []
    for f, handle in enumerate(handles):
        if handle.table._edited:
            handle.table._check_unedited()
        if not handle.table._settled and trains[f]:
            unsettled[handle.table] = None
            keys.append(features[f][0])
    if unsettled:
        latest = _fingerprint(keys), backward_pass
        if backward_pass != -1:
            # The tables of one call share their note of it, so one comparison serves them all.
            for table in {id(table._latest): table for table in unsettled}.values():
                _check_replay(table, *latest)
        for table in unsettled:
            table._latest = latest
    return trains if backward_pass == -1 else [False] * len(trains)


def _fingerprint(keys: list[Tensor]) -> object:
    """The sums stay tensors, so a GPU is waited for only when they are compared."""
    sizes = [each.numel() for each in keys]
    if len(keys) > 1 and keys[0].is_cuda and len({each.device for each in keys}) == 1:
        # A sum for each would be a launch for each.
        keys = [torch.cat([each.flatten() for each in keys])]
    return sizes, [each.sum() for each in keys]


def _check_replay(table: Table, lookup: object, backward_pass: int) -> None:
    # Here a later lookup may have changed what the keys read, so only the latest can run again.
    latest, replayed_in = table._latest
    if lookup != latest or backward_pass == replayed_in:
        raise RuntimeError(
            f"Activation checkpointing runs a lookup in {table!r} again, but a later lookup may "
            "have admitted or evicted its keys. Move the lookup out of the checkpoint, or look "
            "all of the step's keys up in one call, as keyrow.nn.EmbeddingCollection does."
        )
