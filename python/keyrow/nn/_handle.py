"""The one-element parameter that stands for a table, and how gradients get to it."""

import copy
import itertools
import sys
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import unserializable_hook

from keyrow import _core, _torch
from keyrow._table import Table
from keyrow.nn._gradient import TableGradient, device_of, require_zero
from keyrow.nn._guard import GuardedParameter

# Compiled code holds only tensors, so it knows a handle by the number in the handle's token.
_numbers = itertools.count()
_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()
# What compiled code left for a handle's hook, by that number and the backward pass.
_stashed: dict[tuple[int, int], _core.Gradient] = {}


class Handle(GuardedParameter):
    """Stands for a table among a model's parameters."""

    token: Tensor
    traits: str
    """The facts about the table that a compiled graph depends on. Dynamo guards them."""
    _spare: TableGradient | None

    def __new__(cls, table: Table, requires_grad: bool = True) -> Self:
        with torch.inference_mode(False):
            element = torch.zeros(1, dtype=torch.float32, device=device_of(table))
            self: Self = _torch.make_subclass(cls, element, requires_grad)
        self._bind(table)
        return self

    @classmethod
    def adopt(cls, parameter: Any, table: Table) -> None:
        """Make a plain tensor into a handle in place, since an optimizer may hold it already."""
        vars(parameter).clear()
        parameter.__class__ = cls
        parameter._bind(table)

    def alias(self, tensor: Tensor) -> Tensor:
        Handle.adopt(tensor, self.table)
        return tensor

    @staticmethod
    def of(table: Table) -> "Handle | None":
        """Return the handle of the module that holds this table, if one does."""
        handle: Handle | None = table._handle and table._handle()
        return handle if handle is not None and handle.table is table else None

    @staticmethod
    def by_number(number: int) -> "Handle":
        return _handles[number]

    def _bind(self, table: Table) -> None:
        self._number, self._hooked = next(_numbers), False
        _handles[self._number] = self
        with torch.inference_mode(False):
            self.token = torch.tensor([self._number, 0], device="cpu")
        self.point_at(table)

    def point_at(self, table: Table) -> None:
        """Stand for this table, as it is now."""
        self.table, self._spare = table, None
        # A fused kernel reads settled rows again from the same places, which a cache may not keep.
        settled = table._settled and table.options.cache_rows is None
        self.traits = f"{table.dim} {table.dtype} {settled}"
        if Handle.of(table) is None:
            table._handle = weakref.ref(self)
        with _torch.plain_tensors():
            self.grad = None
            if self.device != device_of(table):
                self.data = torch.zeros_like(self, device=device_of(table))

    def convert(self, dtype: str, device: str) -> None:
        """Store the table's rows as `dtype` on `device` from here on."""
        grad = self.grad
        self.table._convert(dtype, device)
        self.point_at(self.table)
        if isinstance(grad, TableGradient):  # A step must refuse it, and not pass over it.
            self.grad = TableGradient(self.table, grad.pending)

    def expect_stash(self) -> None:
        """Get ready for a compiled backward pass. Until then a handle has no hook to pay for."""
        if not self._hooked:
            self._hooked = True
            _torch.register_first_hook(self, unserializable_hook(partial(_unstash, self._number)))

    def stash(self, gradient: _core.Gradient) -> None:
        """Leave a gradient, which the handle gets if this backward pass reaches it."""
        key = (self._number, _torch.backward_pass())
        if key not in _stashed:
            _torch.after_backward(lambda: _stashed.pop(key, None))
        _stashed.setdefault(key, _core.Gradient()).add(gradient)

    def release_gradient(self) -> None:
        """Set `.grad` to None, and free the gradient's memory unless someone else has it."""
        self.grad = None
        if sys.getrefcount(self._spare) == 2:
            self._spare.pending = _NOTHING  # type: ignore[union-attr]

    def __reduce_ex__(self, protocol: object) -> Any:
        return Handle, (self.table, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Handle":
        return Handle(copy.deepcopy(self.table, memo), self.requires_grad)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<handle of {self.table!r}>"

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)


_NOTHING = _core.Gradient()


def deliver(handles: Sequence[Handle], gradients: Sequence[Any]) -> list[Tensor | None]:
    """Take each handle's native gradient or None, and return what autograd is to pass on.

    Passing a tensor subclass through autograd costs more than a small table's step. So where
    autograd would only add the gradient to `.grad`, that is done here, and it gets None.
    """
    unseen = _torch.fills_every_grad() and not torch.is_anomaly_enabled()
    results: list[Tensor | None] = [None] * len(handles)
    with _torch.plain_tensors():
        for f, handle in enumerate(handles):
            if (pending := gradients[f]) is None or not handle.requires_grad:
                continue
            if not unseen or _torch.has_hooks(handle):
                results[f] = TableGradient(handle.table, pending)
            elif (grad := handle.grad) is None:
                # An earlier step's tensor serves again, if only the handle refers to it.
                if handle._spare is None or sys.getrefcount(handle._spare) > 2:
                    handle._spare = TableGradient(handle.table, pending)
                handle._spare.pending = pending
                handle.grad = handle._spare
            elif isinstance(grad, TableGradient):
                grad.pending.add(pending)
            else:
                results[f] = TableGradient(handle.table, pending)
    return results


def tables(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the parameters of `model` that stand for tables."""
    return (p for p in model.parameters() if isinstance(p, Handle))


def dense(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Yield the ordinary parameters of `model`."""
    return (p for p in model.parameters() if not isinstance(p, Handle))


def _unstash(number: int, gradient: Tensor | None) -> Tensor | None:
    stashed = _stashed.pop((number, _torch.backward_pass()), None)
    if gradient is None or (isinstance(gradient, TableGradient) and stashed is None):
        return None
    total = TableGradient(_handles[number].table, stashed or _core.Gradient())
    if isinstance(gradient, TableGradient):
        total.pending.add(gradient.pending)
    elif stashed is None or not gradient.is_cuda:  # Else a look at the zero would wait for the GPU.
        require_zero(gradient)
    return total


def _refuse_stock_optimizer(optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    # Some stock optimizers would step the handle without a word, and leave the rows untrained.
    if getattr(optimizer, "_trains_keyrow_tables", False):
        return
    for group in optimizer.param_groups:
        if any(isinstance(p, Handle) and p.requires_grad for p in group["params"]):
            raise TypeError(
                f"{type(optimizer).__name__} cannot train a keyrow table. Use keyrow.optim "
                "for the whole model, or give it keyrow.nn.tables(model) and give this optimizer "
                "keyrow.nn.dense(model)."
            )


register_optimizer_step_pre_hook(_refuse_stock_optimizer)
