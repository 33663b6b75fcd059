"""Sends modules' features to their tables, eagerly or in a compiled graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow.nn._compiled_pass import read_traced
from keyrow.nn._features import Feature, check_weighted
from keyrow.nn._module import TableModule
from keyrow.nn._pass import Request, read_eagerly


def read_tables(reads: Sequence[tuple[TableModule, str | None, list[Feature]]]) -> list[Tensor]:
    """Take each module with a mode and features. Return the rows of its features, end to end."""
    handles, requests = [], []
    for module, mode, features in reads:
        handle: Any = module._parameters["handle"]  # Module.__getattr__ is slow.
        handles.append(handle)
        insert = module._inserts(handle)
        if handle.is_cuda:  # Messages between shards are made on the CPU.
            device = torch.device("cpu") if module.table._shard else handle.device
            features = [feature.to(device) for feature in features]
        requests.append(Request(module.table, mode, insert, features, _weights(mode, features)))
    # A graph could put the ranks' messages in different orders.
    traced = torch.compiler.is_dynamo_compiling() and requests[0].table._shard is None
    rows = (read_traced if traced else read_eagerly)(handles, requests)
    if requests[0].table._shard:
        rows = [part.to(handle.device) for part, handle in zip(rows, handles, strict=True)]
    return [read[0]._as_output(part) for read, part in zip(reads, rows, strict=True)]


def _weights(mode: str | None, features: list[Feature]) -> Tensor | None:
    given = [feature.weights for feature in features if feature.weights is not None]
    if not given:
        return None
    check_weighted(mode, given[0])
    return torch.cat(
        [
            (torch.ones_like(keys, dtype=torch.float32) if weights is None else weights).reshape(-1)
            for keys, _, _, weights in features
        ]
    )
