"""The one-element parameter that stands for a table among a model's parameters."""

import itertools
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import unserializable_hook

from keyrow import _core
from keyrow._table import Table
from keyrow.nn._gradient import TableGradient, device_of, require_zero

_TAG = "_keyrow_table"

# Compiled code holds only tensors, so it knows a handle by the number in the handle's token.
_numbers = itertools.count()
_handles: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
# What compiled code left for a handle's hook, by that number and the backward pass.
_stashed: dict[tuple[int, int], _core.Gradient] = {}


def bind(handle: Tensor, table: Table) -> None:
    """Make `handle` stand for `table`. A copy of a parameter has lost this, and is bound anew."""
    point(handle, table)
    number = next(_numbers)
    _handles[number] = handle
    with torch.inference_mode(False):
        handle._keyrow_token = torch.tensor([number, 0], device="cpu")  # type: ignore[attr-defined]
    trains = handle.requires_grad
    handle.requires_grad_(True).register_hook(
        unserializable_hook(partial(_as_table_gradient, number))
    )
    handle.requires_grad_(trains)


def point(handle: Tensor, table: Table) -> None:
    """Make a bound handle stand for another table."""
    setattr(handle, _TAG, table)
    if handle.device != device_of(table):
        handle.grad = None
        handle.data = torch.zeros_like(handle, device=device_of(table))
    # Dynamo can read these, and compiles again if they change.
    handle._keyrow_traits = (table.dim, table.dtype, table._settled)  # type: ignore[attr-defined]


def table_by_number(number: int) -> Table:
    table: Table = getattr(_handles[number], _TAG)
    return table


def stash(number: int, gradient: _core.Gradient) -> None:
    """Leave a gradient for the handle, which gets it if this backward pass reaches the handle."""
    key = (number, torch._C._current_graph_task_id())
    if key not in _stashed:
        engine: Any = torch.autograd.Variable._execution_engine
        engine.queue_callback(lambda: _stashed.pop(key, None))
    _stashed.setdefault(key, _core.Gradient()).add(gradient)


def table_of(parameter: Tensor) -> Table | None:
    return getattr(parameter, _TAG, None)


def tables(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the parameters of `model` that stand for tables."""
    return (p for p in model.parameters() if table_of(p) is not None)


def dense(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the ordinary parameters of `model`."""
    return (p for p in model.parameters() if table_of(p) is None)


def _as_table_gradient(number: int, gradient: Tensor | None) -> Tensor | None:
    stashed = _stashed.pop((number, torch._C._current_graph_task_id()), None) if _stashed else None
    if gradient is None or (isinstance(gradient, TableGradient) and stashed is None):
        return None
    total = TableGradient(table_by_number(number), stashed or _core.Gradient())
    if isinstance(gradient, TableGradient):
        total.pending.add(gradient.pending)
    else:
        require_zero(gradient)
    return total


def _refuse_stock_optimizer(optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    # Some stock optimizers would step the handle without a word, and leave the rows untrained.
    if getattr(optimizer, "_trains_keyrow_tables", False):
        return
    for group in optimizer.param_groups:
        if any(table_of(p) is not None and p.requires_grad for p in group["params"]):
            raise TypeError(
                f"{type(optimizer).__name__} cannot train a keyrow table. Use keyrow.optim "
                "for the whole model, or give it keyrow.nn.tables(model) and give this optimizer "
                "keyrow.nn.dense(model)."
            )


register_optimizer_step_pre_hook(_refuse_stock_optimizer)
