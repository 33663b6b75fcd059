"""Shards a model's tables, and puts the rest under DDP or FSDP2."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any, Literal, TypeVar, get_args

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from keyrow import _torch
from keyrow._table import LOADED, Table
from keyrow.nn._handle import Handle, dense
from keyrow.nn._module import TableModule
from keyrow.nn._returning import expect_gradients
from keyrow.nn._shard import Call, Shard, exchange_device

Batch = TypeVar("Batch")
ExchangeDtype = Literal["float32", "bfloat16", "float16"]


def parallelize(
    model: torch.nn.Module,
    process_group: Any = None,
    dense: Literal["ddp", "fsdp"] = "ddp",
    exchange_dtype: ExchangeDtype = "float32",
    **options: Any,
) -> torch.nn.Module:
    """Shard each table of `model` over the ranks, and return the model to train.

    All ranks start from the first rank's parameters, seeds, options and rows.

    Args:
        model: A model that has the same tables on each rank.
        process_group: The ranks that share the tables, by default all.
        dense: With "ddp", the result is a DistributedDataParallel around the model, unless that has
            no trainable dense parameter. With "fsdp", it is the model itself, after `fully_shard`.
        exchange_dtype: What rows and their gradients are rounded to on their way between ranks.
        options: Further arguments of DistributedDataParallel or `fully_shard`.
    """
    if not dist.is_initialized():
        raise RuntimeError("parallelize needs torch.distributed.init_process_group to come first")
    if dense not in ("ddp", "fsdp"):
        raise ValueError(f'dense must be "ddp" or "fsdp", got {dense!r}')
    shard_tables(model, process_group, exchange_dtype)
    if dense == "ddp":
        return replicate_dense(model, process_group, options)
    from keyrow.distributed._fsdp import shard_dense  # FSDP2 takes a second to import.

    shard_dense(model, process_group, options)
    _watch_dense(model)
    return model


def shard_tables(model: torch.nn.Module, process_group: Any, exchange_dtype: ExchangeDtype) -> None:
    sent_as = str(exchange_dtype).removeprefix("torch.")
    if sent_as not in (known := get_args(ExchangeDtype)):
        raise ValueError(f"exchange_dtype must be one of {known}, got {exchange_dtype!r}")
    # A table that several modules share goes by the first one's name.
    by_table = {id(m.table): (name, m) for name, m in reversed(table_modules(model).items())}
    modules = dict(sorted(by_table.values(), key=lambda pair: pair[0]))
    shard = _new_shard(
        process_group or dist.group.WORLD,
        sent_as,
        exchange_device(m.handle for m in modules.values()),
    )
    _check(modules, shard)
    for number, (name, module) in enumerate(modules.items()):
        _keep_share(module.table, shard)
        module.table._number = number
        module.handle.point_at(module.table)
        shard.handles[name] = weakref.ref(module.handle)
    parameters = model.named_parameters(remove_duplicate=False)
    _torch.ignore_in_ddp(model, [name for name, p in parameters if isinstance(p, Handle)])


def replicate_dense(
    model: torch.nn.Module, process_group: Any, options: dict[str, Any]
) -> torch.nn.Module:
    if not any(parameter.requires_grad for parameter in dense(model)):
        return model
    _watch_dense(model)
    return _Wrapper(model, process_group=process_group, **options)


def until_all_end(
    batches: Iterable[Batch], empty: Batch, model: torch.nn.Module
) -> Iterator[Batch]:
    """Yield this rank's batches, and then `empty` for as long as another rank has some.

    A rank that has run out of data must go on, because it still serves and steps its shards.
    """
    if (shard := _shard_of(model)) is None:
        yield from batches
        return
    for has_data, batch in chain(zip(repeat(True), batches), repeat((False, empty))):
        if not shard.meet(Call("until_all_end"), torch.tensor([[has_data]], device="cpu")).any():
            return
        yield batch


class _Wrapper(DistributedDataParallel):
    def join_hook(self, **_: Any) -> Any:
        raise RuntimeError(
            "A rank that has joined could not serve its shards of keyrow tables. Train on uneven "
            "data with keyrow.distributed.until_all_end."
        )


def _shard_of(model: torch.nn.Module) -> Shard | None:
    return next((module.table._shard for module in table_modules(model).values()), None)


def _watch_dense(model: torch.nn.Module) -> None:
    """A rank whose loss uses no table still has to take in the others' gradients."""
    shard = _shard_of(model)
    for parameter in dense(model):
        if shard is not None and parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(partial(_end_with_gradients, shard))


def _end_with_gradients(shard: Shard, _: torch.Tensor) -> None:
    if _torch.fills_every_grad():
        expect_gradients(shard)


def table_modules(model: torch.nn.Module) -> dict[str, TableModule]:
    return {name: m for name, m in model.named_modules() if isinstance(m, TableModule)}


def _new_shard(parent: Any, sent_as: str, device: torch.device) -> Shard:
    # Tables have groups of their own, so their messages need no order among DDP's.
    ranks = dist.get_process_group_ranks(parent)
    some = parent is not dist.group.WORLD
    new_group: Any = partial(
        dist.new_group, ranks, _torch.timeout_of(parent), use_local_synchronization=some
    )
    group = new_group(backend="gloo")
    everyones: list[Any] = [None] * len(ranks)
    dist.all_gather_object(everyones, (sent_as, device.type), group)
    on_gpus = "nccl" in dist.get_backend_config(parent) and all(t == "cuda" for _, t in everyones)
    nccl = (new_group(backend="nccl"), device) if on_gpus else None
    return Shard(dist.get_rank(group), len(ranks), group, nccl, everyones[0][0])


def _check(modules: dict[str, TableModule], shard: Shard) -> None:
    mine = {name: (module.table.dim, module.table.options) for name, module in modules.items()}
    everyones: list[Any] = [None] * shard.ranks
    dist.all_gather_object(everyones, mine, shard.group)
    dims = [[(name, dim) for name, (dim, _) in tables.items()] for tables in everyones]
    for rank, theirs in enumerate(dims):
        if theirs != dims[0]:
            raise ValueError(f"rank 0 has the tables and dims {dims[0]}, and rank {rank} {theirs}")
    for name, (_, options) in everyones[0].items():
        if modules[name].table._shard is not None:
            raise ValueError(f"table {name!r} is sharded already")
        if any(0 < (limit or 0) < shard.ranks for limit in (options.max_rows, options.max_waiting)):
            raise ValueError(
                f"table {name!r} has a max_rows or max_waiting under one for each rank"
            )


def _keep_share(table: Table, shard: Shard) -> None:
    shares = None
    if shard.rank == 0:
        whole, options = table.__getstate__(), table.options
        whole.pop("on_device", None)  # Each rank keeps its own.
        whole["trainer"] = LOADED if table._trainer == LOADED else None
        shares = []
        for rank in range(shard.ranks):
            other = Shard(rank, shard.ranks)
            limits = {
                name: other.share(getattr(options, name)) for name in ("max_rows", "max_waiting")
            }
            own = replace(options, **limits)  # type: ignore[arg-type]
            shares.append(other.select(whole) | {"options": vars(own)})
    received: list[Any] = [None]
    dist.scatter_object_list(received, shares, group=shard.group, group_src=0)
    place = {name: getattr(table.options, name) for name in ("device", "cache_rows", "spill")}
    received[0]["options"] |= place
    table.__setstate__(received[0] | {"trainer": received[0]["trainer"] or table._trainer})
    table._shard = shard
