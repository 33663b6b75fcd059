"""What PyTorch's functions do with a handle. Any that is not known to be right is refused."""

import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow import _torch
from keyrow._settings import Constant, Initializer, Normal, Uniform
from keyrow._table import Table
from keyrow.nn._gradient import TableGradient, norm_of


class GuardedParameter(torch.nn.Parameter):
    """A parameter whose own element means nothing, so that none may read or write it."""

    table: Table

    def alias(self, tensor: Tensor) -> Tensor:
        """Make `tensor`, a view of this parameter, stand for the same table."""
        raise NotImplementedError

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        raise _refusal(Tensor.set_)  # PyTorch does not send this one to __torch_function__.

    @classmethod
    def __torch_function__(
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        with _torch.plain_tensors():
            if func in HARMLESS:
                return func(*args, **(kwargs or {}))
            return _handled(func, args, kwargs or {})


def _handled(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if func not in _HANDLERS or kwargs.get("out") is not None:
        raise _refusal(func)
    if func in _INITS and not args:  # These pass their arguments on by name, and in order.
        args, kwargs = tuple(kwargs.values()), {}
    return _HANDLERS[func](func, *args, **kwargs)


def _refusal(func: Any) -> RuntimeError:
    name = getattr(func, "__name__", str(func))
    if name in ("__get__", "__set__"):
        name = f"{'Reading' if name == '__get__' else 'Assigning'} .{func.__self__.__name__}"
    return RuntimeError(
        f"{name} is refused, because the parameter of a keyrow table is only a handle, and does "
        "not hold the rows. Read and write them through module.table, or start from_pretrained. "
        "Penalize them with weight_decay, average them with keyrow.optim.AveragedModel, and shard "
        "them with keyrow.distributed.parallelize. keyrow.nn.dense(model) has the other parameters."
    )


def _refuse_matrix_tools() -> None:
    """Raise inside a tool that needs a matrix, and does not come to `__torch_function__` itself.

    It would fail on a handle's one axis without naming keyrow, or only after a first draw.
    """
    if not torch.compiler.is_dynamo_compiling():
        for frame, _ in traceback.walk_stack(None):
            if frame.f_code in _MATRIX_TOOLS:
                raise RuntimeError(
                    f"{frame.f_code.co_name} cannot work on a keyrow table, which is no matrix of "
                    "a fixed size. Use normal_, uniform_ or constant_, or write through "
                    "module.table. keyrow.nn.dense(model) has the other parameters."
                )


def _axes(func: Any, handle: Tensor) -> int:
    _refuse_matrix_tools()
    return 1


def _alias(func: Any, handle: Any, *others: Any) -> Tensor:
    """Serve `detach`, `.data`, and `view_as(self)`, by which tools find the autograd node."""
    if any(other is not handle for other in others):
        raise _refusal(func)
    alias: Tensor = handle.alias(func(handle, *others))
    return alias


def _unless_it_copies(func: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
    result = func(first, *args, **kwargs)
    if isinstance(first, GuardedParameter) and isinstance(result, Tensor) and result is not first:
        raise _refusal(func)
    return result


def _set_grad(func: Any, handle: GuardedParameter, grad: object) -> None:
    if grad is not None and not (isinstance(grad, TableGradient) and grad.table is handle.table):
        raise RuntimeError(
            "A keyrow table's .grad can be None or a gradient of that table, and no other tensor. "
            "Drop it with zero_grad. In place of torch.distributed.checkpoint's get_state_dict, "
            "use keyrow.distributed.save and keyrow.distributed.load."
        )
    func(handle, grad)


def redraw(table: Table, init: Initializer, generator: torch.Generator | None = None) -> None:
    _refuse_matrix_tools()
    # The ranks' generators may differ, and their shards must keep one seed.
    seed = (table.seed + 1) % 2**64 if table._shard else draw_seed(generator)
    table._native.reinitialize(init, seed)


def draw_seed(generator: torch.Generator | None = None) -> int:
    device = generator.device if generator else "cpu"
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))


def _normal(func: Any, handle: Any, mean: float = 0, std: float = 1, generator: Any = None) -> Any:
    redraw(handle.table, Normal(mean, std), generator)
    return handle


def _uniform(
    func: Any, handle: Any, a: float = 0, b: float = 1, generator: Any = None, **named: float
) -> Any:
    redraw(handle.table, Uniform(named.get("from", a), named.get("to", b)), generator)
    return handle


def _fill(func: Any, handle: Any, value: float | Tensor = 0) -> Any:
    if isinstance(value, GuardedParameter):
        raise _refusal(func)
    handle.table._native.reinitialize(Constant(float(value)), handle.table.seed)
    return handle


def _norm(
    func: Any,
    handle: GuardedParameter,
    p: Any = None,
    dim: object = None,
    keepdim: bool = False,
    out: None = None,
    dtype: torch.dtype | None = None,
    *,
    ord: Any = None,
) -> Tensor:
    order = p if ord is None else ord
    order = 2 if order in (None, "fro") else order
    # A logger may run on one rank alone, and would wait for the other shards forever.
    if dim is not None or isinstance(order, str) or handle.table._shard:
        raise _refusal(func)
    norm = norm_of(_blocks(handle.table), order, handle.table).to(
        handle.device, dtype or torch.float32
    )
    result: Tensor = _NoGradient.apply(handle, norm.reshape((1,) if keepdim else ()))
    return result


def _foreach_norm(func: Any, tensors: Sequence[Tensor], ord: Any = 2, dtype: Any = None) -> Any:
    norm = torch.linalg.vector_norm
    return tuple(
        _norm(func, x, ord, dtype=dtype)
        if isinstance(x, GuardedParameter)
        else norm(x, ord, dtype=dtype)
        for x in tensors
    )


def key_blocks(table: Table) -> Sequence[Tensor]:
    """Return the table's keys in blocks, whose rows take little memory."""
    keys = torch.from_numpy(table._native.export(None, False, False)["keys"])
    blocks: Sequence[Tensor] = keys.split(math.ceil(2**22 / table.dim))
    return blocks


def _blocks(table: Table) -> Iterator[Tensor]:
    return (table.lookup(keys, insert=False) for keys in key_blocks(table))


class _NoGradient(torch.autograd.Function):
    """A logger may read the norm, but a penalty on it could not reach the rows."""

    @staticmethod
    def forward(ctx: Any, handle: Tensor, norm: Tensor) -> Tensor:
        return norm.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise _refusal("The gradient of a norm")


def _harmless() -> Iterator[Any]:
    """Yield the functions that neither read nor write a tensor's elements."""
    for name in dir(Tensor):
        member = inspect.getattr_static(Tensor, name)
        if inspect.isgetsetdescriptor(member):
            if name not in ("data", "ndim", "T", "H", "mT", "mH", "real", "imag"):
                yield member.__get__
            if name not in ("data", "grad", "real", "imag", *_torch.GRAD_ALIASES):
                yield member.__set__
        elif name.lstrip("_").startswith(("is_", "has_", "new_")) and name != "is_nonzero":
            yield getattr(Tensor, name)
    for name in (
        *("size", "numel", "nelement", "element_size", "stride", "dim_order"),
        *("storage_offset", "untyped_storage", "data_ptr", "get_device", "__len__", "__dir__"),
        *("requires_grad_", "retain_grad", "register_hook", "register_post_accumulate_grad_hook"),
        *_torch.HARMLESS_METHODS,
    ):
        yield getattr(Tensor, name)
    yield from (torch.numel, torch.is_floating_point, torch.is_complex, torch.is_inference)
    yield from (torch.empty_like, torch.zeros_like, torch.ones_like, torch.full_like)
    yield from (torch.rand_like, torch.randn_like, torch.autograd.grad, torch.autograd.backward)
    yield from (Tensor.backward, Tensor.grad.__delete__)  # type: ignore[union-attr]


HARMLESS = set(_harmless())
_INITS = (torch.nn.init.normal_, torch.nn.init.uniform_, torch.nn.init.constant_)
_MATRIX_TOOLS = {torch.nn.utils.parametrizations.orthogonal.__code__} | {
    tool.__code__
    for name, tool in vars(torch.nn.init).items()
    if name.endswith("_") and not name.startswith("_") and tool not in _INITS
}

_HANDLERS: dict[Any, Callable[..., Any]] = {
    Tensor.grad.__set__: _set_grad,  # type: ignore[union-attr]
    _torch.foreach("norm", torch): _foreach_norm,
}
for _handler, _functions in (
    (_axes, (Tensor.dim, Tensor.ndimension, Tensor.ndim.__get__)),  # type: ignore[attr-defined]
    (_alias, (Tensor.detach, torch.detach, Tensor.view_as, Tensor.expand_as)),
    (_alias, (Tensor.data.__get__,)),  # type: ignore[attr-defined]
    (_unless_it_copies, (Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.float, Tensor.contiguous)),
    (_unless_it_copies, (Tensor.type, Tensor.type_as)),
    (_normal, (Tensor.normal_, torch.nn.init.normal_)),
    (_uniform, (Tensor.uniform_, torch.nn.init.uniform_)),
    (_fill, (Tensor.fill_, Tensor.zero_, torch.nn.init.constant_)),
    (_norm, (Tensor.norm, torch.norm, torch.linalg.vector_norm, torch.linalg.norm)),
):
    _HANDLERS |= dict.fromkeys(_functions, _handler)
