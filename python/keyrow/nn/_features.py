"""Brings the forms in which PyTorch and TorchRec give bags of IDs to one."""

from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from keyrow import _core, _torch
from keyrow._arrays import as_floats, as_integers, as_vector
from keyrow._operators import define_operator

Feature: TypeAlias = tuple[Tensor, Tensor | None, Tensor | None, bool]
"""Keys, offsets, weights, and whether the offsets leave out the last bag's end.

With no offsets, each row of the keys is a bag, or each key of a vector.
"""


def as_feature(value: Any, mode: str | None, name: str) -> Feature:
    """Take IDs in any form that a collection's batch may have."""
    if is_dynamo_compiling():
        if mode is None and _is_traceable(value):
            return value, None, None, True  # The fuser needs the keys as they lie in memory.
    elif ready := _core.ready_feature(value, mode is not None, Tensor):
        return ready  # type: ignore[no-any-return]
    if isinstance(value, tuple):
        if len(value) not in (2, 3):
            raise ValueError(f"{name} must be (input, offsets) or (input, offsets, weights)")
        input, offsets, weights = (*value, None) if len(value) == 2 else value
    elif not as_tensor(value, name).is_nested and (value.ndim == 1 or mode is None):
        return as_keys(value, name), None, None, True
    else:
        input, offsets, weights = value, None, None
    feature = as_bags(input, offsets, weights, True, mode, name)
    return feature if mode else (feature[0], None, None, True)


def as_native(feature: Feature) -> Feature:
    """Convert what a compiled graph may have left in another type or order."""
    keys, offsets, weights, starts_only = feature
    return (
        keys.long().contiguous(),
        offsets if offsets is None else offsets.contiguous(),
        weights if weights is None else weights.contiguous(),
        starts_only,
    )


def moved(feature: Feature, device: torch.device) -> Feature:
    """Move the tensors. Offsets on the CPU stay there, where checking them costs no wait."""
    keys, offsets, weights, starts_only = feature
    if offsets is not None and offsets.is_cuda:
        offsets = offsets.to(device)
    return keys.to(device), offsets, weights if weights is None else weights.to(device), starts_only


def result_shape(feature: Feature, mode: str | None, dim: int) -> tuple[int, ...]:
    """Return the shape of a row for each bag, or with no mode for each key."""
    keys, offsets, _, starts_only = feature
    # PyTorch 2.11 cannot subtract a bool from a symbolic size.
    bags = keys.shape[:1] if offsets is None else [offsets.shape[0] - int(not starts_only)]
    return (*(bags if mode else keys.shape), dim)


def weights_of(features: Sequence[Feature]) -> list[Tensor]:
    return [feature[2] for feature in features if feature[2] is not None]


def as_keys(value: object, name: str = "input") -> Tensor:
    keys: Tensor = as_integers(as_tensor(value, name), name)
    return keys


def as_bags(
    input: Any, offsets: Any, weights: Any, starts_only: bool, mode: str | None, name: str
) -> Feature:
    """Take the arguments of `torch.nn.EmbeddingBag.forward`."""
    if as_tensor(input, name).is_nested:
        if offsets is not None or input.ndim != 2:
            raise ValueError(f"a nested {name} must have two axes, and takes no offsets")
        input, offsets = _flatten(input)
        starts_only = False
        if weights is not None:
            weights, own = _flatten(weights) if weights.is_nested else (weights, None)
            if own is None or not torch.equal(own, offsets):
                raise ValueError(f"per_sample_weights must be nested as {name} is")
    keys = as_keys(input, name)
    if keys.ndim != (2 if offsets is None else 1):
        raise ValueError(
            f"{name} must be 1-D with offsets, or 2-D without; got shape "
            f"{tuple(keys.shape)} {'without' if offsets is None else 'with'} offsets"
        )
    if offsets is not None:
        offsets = as_vector(offsets, "offsets")
        offsets = offsets if isinstance(offsets, Tensor) else torch.tensor(offsets, device="cpu")
    if weights is not None:
        check_weighted(mode)
        weights = as_tensor(weights, "per_sample_weights")
        weights = as_floats(weights, "per_sample_weights", tuple(keys.shape))
    return keys, offsets, weights, starts_only


def check_weighted(mode: str | None) -> None:
    if mode != "sum":
        raise ValueError(f'per_sample_weights need mode "sum", not {mode!r}')


def from_stacked(batch: Tensor, names: Sequence[str]) -> dict[str, Feature]:
    """Split a tensor whose second axis is the features."""
    if batch.is_nested or batch.ndim not in (2, 3) or batch.shape[1] != len(names):
        raise ValueError(
            f"a tensor batch must be [samples, {len(names)}] or [samples, {len(names)}, length], "
            f"for the features {list(names)}"
        )
    columns = as_keys(batch.transpose(0, 1), "batch").unbind()
    return {name: (keys, None, None, True) for name, keys in zip(names, columns, strict=True)}


def from_keyed_jagged(batch: Any, known: Container[str]) -> dict[str, Feature]:
    """Split an object with the methods of TorchRec's KeyedJaggedTensor."""
    names = batch.keys()
    if getattr(batch, "variable_stride_per_key", bool)():
        raise ValueError("features with a variable batch size for each key are not supported")
    lengths = as_vector(batch.lengths(), "lengths").cpu()
    count = lengths.shape[0]  # An export would take its len() for a constant.
    if not names or count % len(names):
        raise ValueError(f"lengths has {count} entries for {len(names)} features")
    keys = as_vector(as_tensor(batch.values(), "values"), "values")
    if is_dynamo_compiling() and not _torch.really_exporting():
        *ids, offsets = torch.ops.keyrow.split_keyed(keys, lengths, len(names))
    else:
        ids, offsets = _split_keyed(keys, lengths, len(names))
    weights = batch.weights_or_none() if hasattr(batch, "weights_or_none") else None
    if weights is not None:
        weights = as_floats(weights, "weights", tuple(keys.shape))
        weights = weights.split([own.shape[0] for own in ids])
    parts = zip(names, ids, offsets.unbind(), weights or [None] * len(names), strict=True)
    return {name: (own, at, scales, False) for name, own, at, scales in parts if name in known}


def _split_keyed(keys: Tensor, lengths: Tensor, count: int) -> tuple[Sequence[Tensor], Tensor]:
    """Return each feature's keys, and a row of offsets for each."""
    ends = lengths.view(count, lengths.shape[0] // count).cumsum(1)
    offsets = torch.nn.functional.pad(ends, (1, 0))
    return keys.split(offsets[:, -1].tolist()), offsets


def _split_keyed_copies(keys: Tensor, lengths: Tensor, count: int) -> list[Tensor]:
    ids, offsets = _split_keyed(keys, lengths, count)
    return [*(own.clone() for own in ids), offsets]


def _fake_split_keyed(keys: Tensor, lengths: Tensor, count: int) -> list[Tensor]:
    ids = [keys.new_empty(_torch.unknown_size()) for _ in range(count)]
    return [*ids, lengths.new_empty(count, lengths.shape[0] // count + 1)]


def _is_traceable(keys: object) -> bool:
    if not isinstance(keys, Tensor) or keys.dtype not in (torch.int64, torch.int32):
        return False
    return keys.layout is torch.strided and not keys.is_nested and (keys.is_cpu or keys.is_cuda)


def as_tensor(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        if isinstance(value, torch.fx.Proxy):
            raise RuntimeError(_torch.NOT_EXPORTABLE)
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def _flatten(nested: Any) -> tuple[Tensor, Tensor]:
    """Return a nested tensor's values and offsets."""
    if nested.layout is torch.jagged and nested.lengths() is None:
        return nested.values(), nested.offsets()
    parts = nested.unbind()
    return torch.cat(parts), torch.tensor([0, *map(len, parts)], device="cpu").cumsum(0)


# Dynamo would break the graph where the features' sizes are read from `lengths`.
define_operator(
    "keyrow::split_keyed",
    "(Tensor keys, Tensor lengths, int count) -> Tensor[]",
    _split_keyed_copies,
    _fake_split_keyed,
)
