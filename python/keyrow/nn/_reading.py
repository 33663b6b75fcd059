"""Sends modules' features to their tables, eagerly or in a compiled graph."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling

from keyrow import _torch
from keyrow.nn._autograd import differentiable
from keyrow.nn._compiled import read_traced
from keyrow.nn._features import Feature, moved, weights_of
from keyrow.nn._handle import Handle
from keyrow.nn._module import TableModule
from keyrow.nn._pass import Pass
from keyrow.nn._replicas import REPLICATED
from keyrow.nn._shard import exchange_device

_REPLACED = (
    "A plain tensor has taken the place of a keyrow table's handle, and it holds no rows. Give "
    "functional_call the handle itself, and for several devices or processes use "
    "keyrow.distributed.parallelize."
)
_TRANSFORMED = (
    "Forward-mode gradients and the transforms of torch.func cannot pass through a keyrow table. "
    "Look the IDs up first, and transform the rest of the model."
)


def read_tables(
    modules: Sequence[TableModule],
    modes: list[str | None],
    features: list[Feature],
    concat: bool = False,
    may_insert: bool = True,
) -> Sequence[Tensor]:
    """Return the rows of each feature, or with `concat` one tensor that has them side by side."""
    with _torch.plain_tensors():
        handles, trains = [], []
        plain = True  # Whether all results are float32 on the CPU.
        for module in modules:
            handle = _torch.own_parameters(module)["weight"]
            if handle is None:
                rows = module._lent[1](modules, modes, features, concat)
                return _converted(rows, modules, [each.handle for each in modules], concat)
            if not isinstance(handle, Handle):
                _torch.refuse_recording()
                raise RuntimeError(_TRANSFORMED if _torch.in_function_transform() else _REPLACED)
            handles.append(handle)
            trains.append(may_insert and module.training and handle.requires_grad)
            plain = plain and handle.is_cpu and module.output_dtype is torch.float32
        if _torch.in_ddp_forward() and any(
            h.requires_grad and h.table._shard is None for h in handles
        ):
            raise RuntimeError(REPLICATED)
        if not plain:
            features = _moved(handles, features, concat)

        read = read_traced if is_dynamo_compiling() else _read
        results = read(handles, modes, trains, features, concat)
        return results if plain else _converted(results, modules, handles, concat)


def _read(
    handles: list[Handle],
    modes: list[str | None],
    trains: list[bool],
    features: list[Feature],
    concat: bool,
) -> Sequence[Tensor]:
    weights = weights_of(features)
    inputs = [*handles, *weights]
    _torch.refuse_recording()
    if weights and any(unpack_dual(x).tangent is not None for x in weights):
        raise RuntimeError(_TRANSFORMED)
    if _torch.in_function_transform():
        tensors = [*inputs, *(x for feature in features for x in feature[:2] if x is not None)]
        if any(x.requires_grad or _torch.is_transformed(x) for x in tensors):
            raise RuntimeError(_TRANSFORMED)
    return differentiable(Pass(handles, modes, trains, features, concat), inputs)


def _moved(handles: list[Handle], features: list[Feature], concat: bool) -> list[Feature]:
    if concat and any(handle.device != handles[0].device for handle in handles):
        raise ValueError("concat needs all tables on one device")
    if handles[0].table._shard:
        device = exchange_device(handles)
        return [moved(feature, device) for feature in features]
    return [
        moved(feature, handle.device) if handle.is_cuda else feature
        for handle, feature in zip(handles, features, strict=True)
    ]


def _converted(
    results: Sequence[Tensor], modules: Sequence[TableModule], handles: list[Handle], concat: bool
) -> list[Tensor]:
    dtypes = [module.output_dtype for module in modules]
    if concat:
        dtypes = [functools.reduce(torch.promote_types, dtypes)]
    return [
        rows.to(handle.device, dtype) if handle.is_cuda else rows.to(dtype)
        for rows, handle, dtype in zip(results, handles, dtypes, strict=False)
    ]
