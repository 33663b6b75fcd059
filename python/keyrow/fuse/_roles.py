"""Sorts the nodes of Dynamo's graph by what the fuser can do with them."""

import enum
import operator
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from torch import SymBool, SymFloat, SymInt, Tensor, fx

from keyrow._torch import SIZE_CHECKS, FakeTensor, FakeTensorMode
from keyrow.fuse._arithmetic import ELEMENTWISE
from keyrow.fuse._builder import Builder
from keyrow.fuse._lookup import as_lookup, commutes, is_call, lookups_in
from keyrow.fuse._lowering import LOADS, lower
from keyrow.fuse._tracing import (
    ImpureError,
    ReshapedInPlaceError,
    Trace,
    example,
    function_of,
    is_part,
    trace,
)

_IN_PLACE: dict[Any, Any] = {
    **{f"{name}_": name for name in ELEMENTWISE},
    **{
        getattr(operator, f"i{op}"): getattr(operator, op)
        for op in ("add", "sub", "mul", "truediv")
    },
}
_PRODUCTS = ("mm", "mv", "dot", "convolution")
_POOLS = ("segment_reduce", "index_add")
_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "amax", "amin", "linalg_vector_norm", *_POOLS)


class Role(enum.Enum):
    FUSIBLE = enum.auto()
    OPAQUE = enum.auto()
    BARRIER = enum.auto()


@dataclass(frozen=True)
class Facts:
    role: Role = Role.OPAQUE
    trace: Trace = field(default_factory=lambda: Trace([], None))
    free: bool = True  # It computes no elements: a view, a size, or a part of a tuple.
    lookup: bool = False  # It is a lookup in a keyrow table, and gives a list of the rows.
    waits: bool = False  # It is a lookup that earlier ones must not move past.

    @property
    def loads(self) -> bool:
        return self.lookup or (self.role is Role.FUSIBLE and self.calls_any(LOADS))

    @property
    def pools(self) -> bool:
        """It sums ragged sequences up."""
        return self.calls_any(_POOLS)

    @property
    def reduces(self) -> bool:
        return self.multiplies_matrices or self.calls_any(_REDUCTIONS)

    @property
    def multiplies_matrices(self) -> bool:
        return any(call.name.endswith(_PRODUCTS) for call in self.trace.calls)

    def calls_any(self, names: Container[str]) -> bool:
        return any(call.name in names for call in self.trace.calls)


def facts(node: fx.Node) -> Facts:
    """Return what `assign_roles` found. Nodes that came later are opaque and free."""
    found: Facts = node.meta.get("keyrow", _ADDED)
    return found


_ADDED = Facts()


def symbols_before(node: fx.Node) -> dict[str, fx.Node]:
    """Return the nodes that the node may use for symbolic numbers."""
    nodes = (*node.graph.find_nodes(op="placeholder"), *node.all_input_nodes)
    return {str(example(n)): n for n in nodes if isinstance(example(n), SymInt | SymFloat)}


def assign_roles(graph: fx.Graph) -> bool:
    """Give each node its facts. Return False if nothing in the graph may be fused."""
    tensors = [x for x in map(example, graph.nodes) if isinstance(x, Tensor)]
    # Subclasses and function transforms have rules of their own for each operation.
    if not tensors or any(type(x) is not FakeTensor for x in tensors):
        return False
    # Dynamo leaves the queries that it has answered, and each would keep a tensor in memory.
    for node in reversed(graph.nodes):
        if not node.users and (node.target in (getattr, "size", "numel") or is_part(node)):
            graph.erase_node(node)
    try:
        for node in graph.nodes:
            node.meta["keyrow"] = _examine(node, tensors[0].fake_mode)  # type: ignore[attr-defined]
    except ReshapedInPlaceError:
        return False
    return True


def _examine(node: fx.Node, mode: FakeTensorMode) -> Facts:
    if node.op in ("placeholder", "get_attr"):
        return Facts()
    if node.op == "output":
        return Facts(Role.BARRIER)
    if isinstance(example(node), SymInt | SymFloat | SymBool) or node.target in SIZE_CHECKS:
        return Facts()
    if is_call(node):
        return _examine_lookup(node)
    if is_part(node):
        return _examine_part(node)
    try:
        _drop_mutation(node, mode)
        traced = trace(node, function_of(node), mode)
    except ImpureError:
        return Facts(Role.BARRIER, free=False)
    free = all(call.op.is_view for call in traced.calls)
    try:
        lower(Builder(symbols_before(node)), node, traced)
    except (ValueError, TypeError):  # The second is for an overload with other arguments.
        return Facts(Role.OPAQUE, traced, free)
    return Facts(Role.FUSIBLE, traced, free)


def note_lookup(call: fx.Node) -> None:
    """Give a new call on tables its facts, and its results theirs."""
    call.meta["keyrow"] = _examine_lookup(call)
    for part in call.users:
        part.meta["keyrow"] = _examine_part(part)


def _examine_part(node: fx.Node) -> Facts:
    fusible = facts(node.all_input_nodes[0]).role is Role.FUSIBLE
    return Facts(Role.FUSIBLE, free=False) if fusible else Facts()


def _examine_lookup(call: fx.Node) -> Facts:
    if (lookup := as_lookup(call)) is None:
        return Facts(Role.BARRIER, free=lookups_in(call)[0].entry.work == "keys")
    calls = call.graph.find_nodes(op="call_function", target=call.target)
    first = next(n for n in calls if any(each.token is lookup.token for each in lookups_in(n)))
    waits = call is not first and not commutes(call.graph, lookup)
    return Facts(Role.FUSIBLE, free=False, lookup=True, waits=waits)


def _drop_mutation(node: fx.Node, mode: FakeTensorMode) -> None:
    """Turn `x += y` or `x.mul_(y)` into its pure form, if nothing else sees x."""
    target = _IN_PLACE.get(node.target)
    x = node.args[0] if node.args else None
    if target is None or not isinstance(x, fx.Node) or len(x.users) > 1:
        return
    if facts(x).role is Role.FUSIBLE and not facts(x).free:
        function = getattr(Tensor, target) if isinstance(target, str) else target
        if trace(node, function, mode).result.dtype == example(node).dtype:
            node.target = target
