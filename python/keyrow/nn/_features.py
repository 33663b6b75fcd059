"""Brings the forms in which PyTorch and TorchRec give bags of IDs to one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from keyrow._arrays import as_floats, as_integers, as_vector


class Feature(NamedTuple):
    """Keys in bags. With no offsets, each row of the keys is a bag, or each key of a vector."""

    keys: Tensor
    offsets: Tensor | None = None
    starts_only: bool = False
    """Whether the offsets leave out the last bag's end."""
    weights: Tensor | None = None

    @property
    def bags(self) -> int:
        if self.offsets is None:
            return self.keys.shape[0]
        return self.offsets.shape[0] - (0 if self.starts_only else 1)

    def to(self, device: torch.device) -> "Feature":
        """Move the tensors. Offsets on the CPU stay there, where checking them costs no wait."""
        keys, offsets, starts_only, weights = self
        if offsets is not None and offsets.is_cuda:
            offsets = offsets.to(device)
        return Feature(
            keys.to(device),
            offsets,
            starts_only,
            weights if weights is None else weights.to(device),
        )


def as_keys(value: object, name: str = "input") -> Tensor:
    keys: Tensor = as_integers(_tensor(value, name), name)
    return keys


def as_bags(
    input: Any, offsets: Any, weights: Any, starts_only: bool, name: str = "input"
) -> Feature:
    """Take the arguments of `torch.nn.EmbeddingBag.forward`."""
    if _tensor(input, name).is_nested:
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
        weights = _tensor(weights, "per_sample_weights")
        weights = as_floats(weights, "per_sample_weights", tuple(keys.shape))
    return Feature(keys, offsets, starts_only, weights)


def check_weighted(mode: str | None, weights: Tensor | None) -> None:
    if weights is not None and mode != "sum":
        raise ValueError(f'per_sample_weights need mode "sum", not {mode!r}')


def from_keyed_jagged(batch: Any) -> dict[str, Feature]:
    """Split an object with the methods of TorchRec's KeyedJaggedTensor."""
    names = batch.keys()
    if getattr(batch, "variable_stride_per_key", bool)():
        raise ValueError("features with a variable batch size for each key are not supported")
    lengths = as_vector(batch.lengths(), "lengths").cpu()
    if not names or len(lengths) % len(names):
        raise ValueError(f"lengths has {len(lengths)} entries for {len(names)} features")
    ends = lengths.view(len(names), len(lengths) // len(names)).cumsum(1)
    offsets = torch.nn.functional.pad(ends, (1, 0))
    sizes = offsets[:, -1].tolist()
    keys = as_vector(_tensor(batch.values(), "values"), "values")
    weights = batch.weights_or_none() if hasattr(batch, "weights_or_none") else None
    if weights is not None:
        weights = as_floats(weights, "weights", tuple(keys.shape)).split(sizes)
    parts = zip(names, keys.split(sizes), offsets, weights or [None] * len(names), strict=True)
    return {name: Feature(part, starts, False, scales) for name, part, starts, scales in parts}


def _tensor(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def _flatten(nested: Any) -> tuple[Tensor, Tensor]:
    """Return a nested tensor's values and offsets."""
    if nested.layout is torch.jagged and nested.lengths() is None:
        return nested.values(), nested.offsets()
    parts = nested.unbind()
    return torch.cat(parts), torch.tensor([0, *map(len, parts)], device="cpu").cumsum(0)
