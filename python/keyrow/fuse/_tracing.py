"""Learns what a node of Dynamo's graph does, by running it on its fake tensors.

PyTorch has many spellings for one operation, and they all end in the same few ATen calls.
"""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from keyrow import _torch
from keyrow._torch import FakeTensorMode, TorchDispatchMode, enable_python_dispatcher

# Functions from elsewhere may have effects, or gradients of their own.
_MODULES = {
    "_operator",
    "torch",
    *_torch.OPERATOR_MODULES,
    "torch.functional",
    "torch.nn.functional",
}
_UNSAFE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}


class ImpureError(Exception):
    """The node may have an effect, so nothing may move across it."""


class ReshapedInPlaceError(Exception):
    """The node changes a fake tensor, so those of earlier nodes cannot be trusted."""


@dataclass(frozen=True)
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)


@dataclass(frozen=True)
class Trace:
    calls: list[Call]
    result: Any


def example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def is_part(node: fx.Node) -> bool:
    """Tell whether the node picks one of the results of another."""
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, fx.Node) and isinstance(example(source), tuple | list)


def function_of(node: fx.Node) -> Any:
    return getattr(Tensor, str(node.target), None) if node.op == "call_method" else node.target


def trace(node: fx.Node, function: Any, mode: FakeTensorMode) -> Trace:
    """Call `function` on the node's arguments, but stop before anything impure."""
    if node.op == "call_method":
        known = function not in (None, Tensor.requires_grad_)
    else:
        known = function is getattr or getattr(function, "__module__", None) in _MODULES
    has_result = isinstance(example(node), Tensor | tuple | list) or function is operator.setitem
    if not (known and has_result) or any(example(n) is None for n in node.all_input_nodes):
        raise ImpureError
    args, kwargs = fx.map_arg((node.args, node.kwargs), example)
    recorder = _Recorder()
    with torch.inference_mode(False), torch.no_grad(), enable_python_dispatcher(), mode, recorder:
        try:
            return Trace(recorder.calls, function(*args, **kwargs))
        except RuntimeError as error:  # As when it ran under an autocast that is not on now.
            raise ImpureError from error


def _is_pure(op: Any, args: Any, kwargs: dict[str, Any], writes_own: bool) -> bool:
    if op is torch.ops.aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is not None
    if op is torch.ops.aten.index.Tensor:  # Only a mask makes its shape depend on data.
        return all(i is None or i.dtype in (torch.int32, torch.int64) for i in args[1])
    # Batch norm's schema does not own up to its running statistics.
    writes = (_torch.is_mutable(op) and not writes_own) or "batch_norm" in op.name()
    return not writes and _UNSAFE.isdisjoint(op.tags)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.Tag.inplace_view in func.tags:
            raise ReshapedInPlaceError
        # Some functions write to a copy that they made.
        own = [call.result for call in self.calls if call.name == "clone"]
        writes_own = func.name().split(".")[0].endswith("_") and any(x is args[0] for x in own)
        if not _is_pure(func, args, kwargs or {}, writes_own):
            raise ImpureError
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple | list):
            self.calls.append(Call(func, args, kwargs or {}, result))
        return result
