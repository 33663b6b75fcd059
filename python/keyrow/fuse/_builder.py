"""Builds the fuser's graph for some nodes of Dynamo's."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor, fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true

from keyrow.fuse._native import ANY, Graph, Value
from keyrow.fuse._tracing import example


def require(condition: object) -> None:
    """Like the native builder, raise `ValueError` for what is left to Inductor."""
    if not condition:
        raise ValueError("the fuser cannot compute this")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_one(size: Any) -> bool:
    return statically_known_true(size == 1)


@dataclass(frozen=True)
class Carrier:
    """A call to add to Dynamo's graph, to bring a size, a number or offsets into the kernel."""

    function: Any
    args: tuple[Any, ...]
    dtype: torch.dtype | None = None  # Set if it makes a tensor, on the kernel's device.


class Builder:
    """`symbols` has the node that gives each symbolic number, by its text.

    With `batch_of_one`, a leading size of 1 is a size like any other, and cannot broadcast.
    """

    def __init__(self, symbols: dict[str, fx.Node], batch_of_one: bool = False) -> None:
        self.graph = Graph()
        self.inputs: list[fx.Node | Carrier] = []
        self.values: dict[fx.Node, Any] = {}
        self.device: torch.device | None = None
        self._symbols = symbols
        self._batch_of_one = batch_of_one
        self._known: dict[int, Value] = {}
        self._shapes: list[Any] = []
        self._nodes: dict[int, fx.Node] = {}

    def enter(self, node: fx.Node) -> None:
        """Make the node's tensor arguments known. Those that no added node gives become inputs."""
        self._known.clear()
        self._nodes.clear()
        for source in node.all_input_nodes:
            if isinstance(tensor := example(source), Tensor):
                if source not in self.values:
                    self.values[source] = self._input(source, tensor.dtype, tensor.shape)
                self.learn(tensor, self.values[source])
                self._nodes[id(tensor)] = source

    def start_with_rows(self, lookup: fx.Node) -> None:
        """Make the rows of a table lookup the first input."""
        (rows,) = example(lookup)
        value = self._input(lookup, rows.dtype, rows.shape)
        self.graph.equate(value.shape[-1], rows.shape[-1])
        self.values[lookup] = (value,)

    def learn(self, tensor: Any, value: Any) -> None:
        """Note the value of a fake tensor, or of each in a tuple, provided that they agree."""
        if isinstance(tensor, tuple) and isinstance(value, tuple):
            for pair in zip(tensor, value, strict=True):
                self.learn(*pair)
            return
        require(isinstance(tensor, Tensor) and isinstance(value, Value))
        require(tensor.layout is torch.strided and not tensor.is_neg())
        self.device = self.device or tensor.device
        require(tensor.device == self.device and self.device.type in ("cpu", "cuda"))
        require((value.dtype, len(value.shape)) == (dtype_name(tensor.dtype), tensor.ndim))
        self._known[id(tensor)] = value

    def __getitem__(self, argument: Any) -> Any:
        """Return the value of a tensor or a symbolic number. A plain number stands for itself."""
        if isinstance(argument, SymInt | SymFloat):
            dtype = torch.int64 if isinstance(argument, SymInt) else torch.float32
            carrier = Carrier(torch.scalar_tensor, (self._node(argument),), dtype)
            return self.carried(carrier, dtype, ())
        if isinstance(argument, int | float):
            return argument
        if isinstance(argument, tuple):
            return tuple(self[item] for item in argument)
        require(id(argument) in self._known)
        return self._known[id(argument)]

    def dim(self, size: Any) -> int:
        """Return a size of the graph that has this value at run time."""
        if is_one(size):
            return 1
        carrier = Carrier(torch.empty, (self._node(size), 0), torch.bool)
        return self.carried(carrier, torch.bool, (size, 0)).shape[0]

    def carried(self, carrier: Carrier, dtype: torch.dtype, shape: Any) -> Value:
        """Return the input that this call gives."""
        if carrier in self.inputs:
            return self.graph.input_numbered(self.inputs.index(carrier))
        return self._input(carrier, dtype, shape)

    def node_of(self, argument: Tensor) -> fx.Node:
        """Return the node that gives one of the entered node's own arguments."""
        require(id(argument) in self._nodes)
        return self._nodes[id(argument)]

    def misses_a_broadcast(self) -> bool:
        """Tell whether a leading 1 was made equal to another size."""
        ones: dict[int, bool] = {}
        return any(
            ones.setdefault(dim, dim == 1 if dim >= 0 else is_one(size)) != is_one(size)
            for (_, dims), shape in zip(self.graph.inputs, self._shapes, strict=True)
            for dim, size in zip(dims, shape, strict=True)
        )

    def _node(self, number: Any) -> Any:
        if not isinstance(number, SymFloat) and is_concrete_int(number):
            return int(number)
        if str(number) in self._symbols:
            return self._symbols[str(number)]
        require(str(number + 1) in self._symbols)  # As for the bags between offsets.
        return Carrier(operator.sub, (self._symbols[str(number + 1)], 1))

    def _input(self, source: fx.Node | Carrier, dtype: torch.dtype, shape: Any) -> Value:
        dims = [1 if is_one(size) else ANY for size in shape]
        if self._batch_of_one and dims:
            dims[0] = ANY
        self.inputs.append(source)
        self._shapes.append(shape)
        return self.graph.input(dtype_name(dtype), dims)
