"""The state of a model and its optimizers without the tables, whole even under FSDP2."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from keyrow._torch import pytree
from keyrow.nn._shard import without_tables

State = dict[str, Any]


def state_of(model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> State:
    with without_tables():
        return {"model": model.state_dict(), "optimizers": [o.state_dict() for o in optimizers]}


def gathered(state: State, wanted: bool) -> State:
    """Make sharded tensors whole, on the ranks that want them. All ranks must call this."""

    def whole(tensor: DTensor) -> Tensor | None:
        full = tensor.full_tensor()
        return full.cpu() if wanted else None

    model = copy.copy(state["model"])  # It has the modules' versions as an attribute.
    model.update(pytree.tree_map_only(DTensor, whole, dict(model)))
    return {"model": model, "optimizers": pytree.tree_map_only(DTensor, whole, state["optimizers"])}


def restore(model: torch.nn.Module, optimizers: Sequence[Optimizer], state: State) -> None:
    """Load a whole state, with no message to other ranks."""
    if optimizers and len(optimizers) != len(state["optimizers"]):
        raise ValueError(
            f"optimizer has {len(optimizers)} optimizers, and the checkpoint "
            f"{len(state['optimizers'])}; give the same ones, or none"
        )
    with without_tables():
        for name, own in model.state_dict().items():
            if name in state["model"]:
                state["model"][name] = _split_like(own, state["model"][name])
        model.load_state_dict(state["model"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=False):
            optimizer.load_state_dict(saved)
            for parameter, entries in optimizer.state.items():
                if isinstance(parameter, DTensor):
                    entries.update({n: _split_like(parameter, x) for n, x in entries.items()})


@contextmanager
def undone_on_error(model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> Iterator[None]:
    before = copy.deepcopy(state_of(model, []))
    # An optimizer's load replaces these two, and leaves what was in them alone.
    held = [(optimizer.state, optimizer.param_groups) for optimizer in optimizers]
    try:
        yield
    except BaseException:
        for optimizer, (state, groups) in zip(optimizers, held, strict=True):
            optimizer.state, optimizer.param_groups = state, groups
        restore(model, [], before)
        raise


def _split_like(own: object, saved: Any) -> Any:
    if isinstance(own, DTensor) and type(saved) is Tensor and saved.shape == own.shape:
        return distribute_tensor(saved, own.device_mesh, own.placements, src_data_rank=None)
    return saved
