"""The tensor that stands in a handle's `.grad`, and holds its table's pending gradient.

Clipping and `GradScaler` see only `.grad`, so this tensor answers their operations for the whole
gradient. Any other operation would treat it as the one element that it seems to be, and raises.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from keyrow import _core, _torch
from keyrow._table import Table
from keyrow.nn._shard import Call

aten = torch.ops.aten
_A_TENSOR = torch.empty(0, device="cpu")
_device_named = functools.cache(torch.device)


def device_of(table: Table) -> torch.device:
    """Return where the table's handle, gradient and results are."""
    return _device_named(table._device)


class TableGradient(Tensor):
    """A table's gradient, with the shape of its one-element handle."""

    table: Table
    pending: _core.Gradient

    __torch_function__ = _torch.no_torch_function

    def __new__(cls, table: Table, pending: _core.Gradient) -> Self:
        self: Self = _torch.make_wrapper_subclass(
            cls, (1,), dtype=torch.float32, device=device_of(table)
        )
        self.table = table
        self.pending = pending
        return self

    def rows(self, padded: bool = False) -> Tensor:
        """Return a view of the summed gradient, one row for each key that it touches.

        With `padded`, rows of zeros may follow, which spares a wait for the GPU.
        """
        rows: Tensor = self.pending.values(self.table.dim, _A_TENSOR, padded)
        return rows.to(self.device)  # An empty gradient knows of no device.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, TableGradient) or other.table is not self.table:
            raise _unsupported("taking the data of another kind of tensor")
        self.pending = other.pending

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<gradient of {self.table!r}>"

    def __reduce_ex__(self, protocol: object) -> Any:
        raise _unsupported("pickling")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] = {}
    ) -> Any:
        if op is _DETACH:
            return TableGradient(args[0].table, args[0].pending)
        handler = _HANDLERS.get(op.overloadpacket)
        if handler is None or "out" in kwargs:
            raise _unsupported(op)
        return handler(op, *args, **kwargs)


def require_zero(plain: Tensor | float) -> None:
    """Refuse to add a plain tensor, but for the zero that compiled code gives a handle."""
    if plain != 0:
        raise _unsupported("adding a plain tensor or number")


def _unsupported(operation: object) -> RuntimeError:
    return RuntimeError(
        f"The gradient of a keyrow table does not support {operation}. It can be added up, scaled, "
        "clipped and zeroed, and keyrow.optim applies it. For other work on gradients take "
        "keyrow.nn.dense(model), and for several processes keyrow.distributed.parallelize."
    )


def _clone(op: Any, gradient: TableGradient, **_: object) -> TableGradient:
    copy = TableGradient(gradient.table, _core.Gradient())
    copy.pending.add(gradient.pending)
    return copy


def _add_in_place(op: Any, total: Tensor, term: Tensor | float, alpha: float = 1) -> Tensor:
    if not isinstance(total, TableGradient):
        raise _unsupported("being added into a plain tensor")
    if not isinstance(term, TableGradient):
        require_zero(term)
        return total
    if alpha != 1:
        term = _out_of_place(aten.mul.Scalar, term, alpha)
    total.pending.add(term.pending)
    return total


def _add(op: Any, a: Tensor, b: Tensor, alpha: float = 1) -> Tensor:
    if isinstance(a, TableGradient):
        return _add_in_place(op, _clone(op, a), b, alpha)
    assert isinstance(b, TableGradient)
    require_zero(a)
    return _add_in_place(op, TableGradient(b.table, _core.Gradient()), b, alpha)


def _zero(op: Any, gradient: TableGradient) -> TableGradient:
    gradient.pending.clear()
    return gradient


def _in_place(op: Any, gradient: Tensor, *scalars: Any, **options: Any) -> Tensor:
    """Scale or clamp each element."""
    if not isinstance(gradient, TableGradient) or any(
        isinstance(s, TableGradient) or (isinstance(s, Tensor) and s.numel() != 1) for s in scalars
    ):
        raise _unsupported(f"{op} with anything but a scalar")
    # Beside FSDP2, clipping's factor is a DTensor.
    scalars = tuple(s.full_tensor() if hasattr(s, "full_tensor") else s for s in scalars)
    if op.overloadpacket in _CLAMPS and _moves_zero(op, scalars):
        raise _unsupported("a clamp that moves zero, which is the gradient of all other rows")
    op(gradient.rows(padded=True), *scalars, **options)
    return gradient


def _moves_zero(clamp: Any, bounds: Sequence[Any]) -> bool:
    device = next((bound.device for bound in bounds if isinstance(bound, Tensor)), "cpu")
    return bool(clamp(torch.zeros(1, 1, device=device), *bounds))


def _out_of_place(op: Any, a: Any, *rest: Any, **options: Any) -> TableGradient:
    if op is aten.mul.Tensor and not isinstance(a, TableGradient):
        a, rest = rest[0], (a,)
    if not isinstance(a, TableGradient):
        raise _unsupported(f"being the second operand of {op}")
    copy = _clone(op, a)
    _in_place(_torch.in_place_form(op), copy, *rest, **options)
    return copy


def _norm(
    op: Any,
    gradient: TableGradient,
    order: float = 2,
    dim: object = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    norm = norm_of([gradient.rows(padded=order >= 0)], order, gradient.table).to(
        dtype or torch.float32
    )
    return norm.reshape(1) if keepdim else norm


def norm_of(blocks: Iterable[Tensor], order: float, table: Table) -> Tensor:
    """Return the norm of all elements of these rows, and of the other shards' rows."""
    norms = [torch.linalg.vector_norm(rows, order, dim=1) for rows in blocks]
    if order < 0 or math.isinf(order):  # These are not defined for no rows.
        norms.append(norms[0].new_full((1,), 0 if order > 0 else math.inf))
    norm = _combined(torch.cat(norms) if len(norms) > 1 else norms[0], order)
    if shard := table._shard:
        # Gathered and not reduced, because a back end's maximum may drop a NaN.
        call = Call("the gradient's norm", (table._number,), float(order))
        norm = _combined(shard.all_gather(call, norm), order)
    return norm


def _combined(norms: Tensor, order: float) -> Tensor:
    """Rows come in no set order. Combining their norms in float64 keeps that out of the result."""
    norm: Tensor = torch.linalg.vector_norm(norms, order or 1, dtype=torch.float64)
    return norm


def _test(op: Any, gradient: Tensor, *others: Any) -> Tensor:
    """Give a boolean for each element of the rows that have a gradient, as `isfinite` needs."""
    if not isinstance(gradient, TableGradient) or any(
        isinstance(other, Tensor) and other is not gradient for other in others
    ):
        raise _unsupported(f"{op} with another tensor")
    rows = gradient.rows()
    flags: Tensor = op(rows, *(rows if other is gradient else other for other in others))
    if shard := gradient.table._shard:
        flags = shard.all_rows(Call("a test of the gradient", (gradient.table._number,)), flags)
    return flags


def _unscale(op: Any, gradients: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    plain = [g.rows(padded=True) if isinstance(g, TableGradient) else g for g in gradients]
    op(plain, found_inf, inv_scale)
    shards = (g.table._shard for g in gradients if isinstance(g, TableGradient))
    for shard in dict.fromkeys(filter(None, shards)):
        found_inf.copy_(shard.all_gather(Call("GradScaler's unscaling"), found_inf).max())


def _each(method: Callable[..., Any], returns: bool) -> Callable[..., Any]:
    """Make the handler of a foreach operation, whose lists mix tables and plain tensors."""

    def handle(op: Any, tensors: list[Tensor], *args: Any, **kwargs: Any) -> list[Tensor] | None:
        results = [
            method(tensor, *(a[i] if isinstance(a, list) else a for a in args), **kwargs)
            for i, tensor in enumerate(tensors)
        ]
        return results if returns else None

    return handle


def _vector_norm(tensor: Tensor, order: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(tensor, order, dtype=dtype)


_CLAMPS = (aten.clamp_, aten.clamp_min_, aten.clamp_max_)
_DETACH = aten.detach.default
_HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.clone: _clone,
    aten.add: _add,
    aten.add_: _add_in_place,
    aten.zero_: _zero,
    aten.linalg_vector_norm: _norm,
    _torch.UNSCALE: _unscale,
    _torch.foreach("norm"): _each(_vector_norm, returns=True),
}
for _name in ("isnan", "isinf", "eq", "ne"):
    _HANDLERS[getattr(aten, _name)] = _test
for _name in ("mul", "div", "abs", "neg", "nan_to_num", "clamp", "clamp_min", "clamp_max"):
    _HANDLERS[getattr(aten, _name)] = _out_of_place
    _HANDLERS[getattr(aten, f"{_name}_")] = _in_place
for _name in ("add", "mul", "div", "clamp_min", "clamp_max"):
    _HANDLERS[_torch.foreach(_name)] = _each(getattr(Tensor, _name), returns=True)
for _name in ("add_", "mul_", "div_", "clamp_min_", "clamp_max_", "zero_"):
    _HANDLERS[_torch.foreach(_name)] = _each(getattr(Tensor, _name), returns=False)
