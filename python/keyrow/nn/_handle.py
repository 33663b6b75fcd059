"""The one-element parameter that stands for a table among a model's parameters."""

import weakref
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from keyrow import _core
from keyrow._table import Table
from keyrow.nn._gradient import TableGradient, require_zero

_TAG = "_keyrow_table"


def bind(handle: Tensor, table: Table) -> None:
    """Make `handle` stand for `table`. A copy of a parameter has lost this, and is bound anew."""
    point(handle, table)
    trains = handle.requires_grad
    handle.requires_grad_(True).register_hook(partial(_as_table_gradient, weakref.ref(handle)))
    handle.requires_grad_(trains)


def point(handle: Tensor, table: Table) -> None:
    """Make a bound handle stand for another table."""
    setattr(handle, _TAG, table)


def table_of(parameter: Tensor) -> Table | None:
    return getattr(parameter, _TAG, None)


def tables(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the parameters of `model` that stand for tables."""
    return (p for p in model.parameters() if table_of(p) is not None)


def dense(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the ordinary parameters of `model`."""
    return (p for p in model.parameters() if table_of(p) is None)


def _as_table_gradient(handle: weakref.ref[Tensor], gradient: Tensor | None) -> Tensor | None:
    if gradient is None or isinstance(gradient, TableGradient):
        return None
    require_zero(gradient)
    return TableGradient(getattr(handle(), _TAG), _core.Gradient())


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
