"""Refuses to train a separate copy of a table on each rank of a data-parallel job."""

import gc
from collections.abc import Sequence

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from keyrow.nn._handle import Handle

REPLICATED = (
    "DistributedDataParallel and FSDP do not see a keyrow table's rows, so the ranks' tables "
    "would drift apart. Wrap the model with keyrow.distributed.parallelize."
)


def refuse_replicas(handles: Sequence[Handle]) -> None:
    """Call this before the tables' first step."""
    several = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
    if not several or all(handle.table._shard for handle in handles):
        return
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel

    # A wrapper may hold only the dense part, and then nothing leads from a table to it.
    wrappers = (DistributedDataParallel, FSDPModule, FullyShardedDataParallel)
    if any(issubclass(kind, wrappers) for kind in set(map(type, gc.get_objects()))):
        raise RuntimeError(REPLICATED)
