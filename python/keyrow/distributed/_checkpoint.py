"""Checkpoints of a model and its optimizers, which load on any number of ranks."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from keyrow._options import Options
from keyrow._progress import Path as AnyPath
from keyrow._table import LOADED, Table
from keyrow._torch import unwrapped
from keyrow._upgrade import VERSION
from keyrow.distributed._parallelize import table_modules
from keyrow.distributed._storage import Reader, write
from keyrow.nn._shard import Call, Shard, without_tables

Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer] | None

_WHOLE = Shard(0, 1)


def save(folder: AnyPath, model: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Save the model, its tables and the optimizers. Call it on all ranks, with a shared folder.

    The folder's last checkpoint is deleted only once the new one is whole and on disk.
    """
    model = unwrapped(model)
    tables = {name: module.table for name, module in table_modules(model).items()}
    shards = {table._shard for table in tables.values()}
    if None in shards and dist.is_initialized() and dist.get_world_size() > 1:
        raise RuntimeError("Each rank has its own copy of a table: call parallelize before save")
    alone = None in shards or not dist.is_initialized()
    shard = _WHOLE if alone else next(iter(shards), Shard(dist.get_rank(), dist.get_world_size()))

    if not alone:
        shard.meet(Call("keyrow.distributed.save"))

    with without_tables():
        common = {
            "version": VERSION,
            "ranks": shard.ranks,
            "model": model.state_dict(),
            "optimizers": [each.state_dict() for each in _listed(optimizer)],
            "tables": {name: table.dim for name, table in tables.items()},
        }
    parts = {_part(name, shard.rank): _contents(table) for name, table in tables.items()}

    earlier = _checkpoints(Path(folder))
    number = [max(earlier, default=0) + 1]
    if not alone:
        dist.broadcast_object_list(number, group=shard.group, group_src=0)
    write(
        Path(folder, f"keyrow-checkpoint-{number[0]}"),
        parts | {"common": common},
        shard.group,
        alone,
    )
    if shard.rank == 0:
        for path in earlier.values():
            shutil.rmtree(path)
    if not alone:
        dist.barrier(shard.group)


def load(folder: AnyPath, model: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Load the folder's last whole checkpoint, into a parallelized model or a plain one."""
    whole = {n: path for n, path in _checkpoints(Path(folder)).items() if Reader.is_whole(path)}
    if not whole:
        raise FileNotFoundError(f"{folder} holds no checkpoint of keyrow.distributed.save")
    reader = Reader(whole[max(whole)])
    common = reader.read("common")
    if common["version"] > VERSION:
        raise ValueError(f"{folder} has format version {common['version']}; upgrade keyrow")

    model, optimizers = unwrapped(model), _listed(optimizer)
    tables = {name: module.table for name, module in table_modules(model).items()}
    if (dims := {name: table.dim for name, table in tables.items()}) != common["tables"]:
        raise ValueError(f"{folder} has the tables and dims {common['tables']}, and not {dims}")
    if optimizers and len(optimizers) != len(common["optimizers"]):
        raise ValueError(
            f"{folder} has {len(common['optimizers'])} optimizers, not {len(optimizers)}"
        )

    with without_tables():
        model.load_state_dict(common["model"])
        for each, state in zip(optimizers, common["optimizers"], strict=False):
            each.load_state_dict(state)
    for name, table in tables.items():
        _load_table(reader, name, common, table)


def _contents(table: Table) -> dict[str, Any]:
    return table._native.export(None, True, True) | {"options": table._native.options()}


def _load_table(reader: Reader, name: str, common: dict[str, Any], table: Table) -> None:
    shard, saved_ranks = table._shard or _WHOLE, common["ranks"]
    # Ranks own ranges of one hash, so only the saved shards that overlap this range are read.
    first = shard.rank * saved_ranks // shard.ranks
    end = -(-(shard.rank + 1) * saved_ranks // shard.ranks)
    pieces = [
        shard.select(reader.read(_part(name, rank), numpy=True)) for rank in range(first, end)
    ]
    entries: dict[str, Any] = {
        key: np.concatenate([piece[key] for piece in pieces])
        if isinstance(value, np.ndarray)
        else value
        for key, value in pieces[0].items()
    }
    entries["clock"] = max(piece["clock"] for piece in pieces)
    entries["version"] = common["version"]
    saved = Options.from_native(entries["options"])
    del pieces

    # Only a table that was bounded may lose rows to an uneven split.
    table._take(entries, saved, evict=bool(saved.max_rows))
    table._trainer = LOADED if saved.optimizer else None


def _part(table: str, rank: int) -> str:
    return f"table.{table}.rank{rank}"


def _checkpoints(folder: Path) -> dict[int, Path]:
    matches = (
        re.fullmatch(r"keyrow-checkpoint-(\d+)", path.name)
        for path in folder.glob("keyrow-checkpoint-*")
    )
    return {int(match[1]): folder / match[0] for match in matches if match}


def _listed(optimizer: Optimizers) -> Sequence[torch.optim.Optimizer]:
    return [optimizer] if isinstance(optimizer, torch.optim.Optimizer) else optimizer or []
