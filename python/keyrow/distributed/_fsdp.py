"""Puts the dense part of a model under FSDP2."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from keyrow.nn._handle import dense, tables


def shard_dense(model: torch.nn.Module, group: Any, options: dict[str, Any]) -> None:
    parameters = list(dense(model))
    if not parameters:
        return
    group = group or dist.group.WORLD
    # Unlike DDP, FSDP2 takes for granted that the ranks start alike.
    for tensor in (*parameters, *model.buffers()):
        if not isinstance(tensor, DTensor) and not tensor.is_meta:
            dist.broadcast(tensor.detach(), group=group, group_src=0)
    if "mesh" not in options and not parameters[0].is_meta:
        options = options | {"mesh": DeviceMesh.from_group(group, parameters[0].device.type)}
    ignored = {*tables(model), *(options.get("ignored_params") or ())}
    options = options | {"ignored_params": ignored}
    fully_shard(model, **options)
