"""Replaces regions of Dynamo's graph with calls of kernels."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from keyrow._torch import pytree
from keyrow.fuse._builder import Builder, Carrier, require
from keyrow.fuse._kernel import Kernel, kernel_for
from keyrow.fuse._lookup import as_lookup, lookups_in
from keyrow.fuse._lowering import lower
from keyrow.fuse._regions import Region, next_region
from keyrow.fuse._roles import facts, symbols_before
from keyrow.fuse._separating import read_again
from keyrow.fuse._tracing import example

MakeCall = Callable[[fx.Graph, Kernel, list[fx.Node]], fx.Node]
"""Adds the call of a kernel on these inputs to the graph. The first may be a table's lookup."""


def fuse(
    graph: fx.Graph,
    template: str,
    make_call: MakeCall,
    wanted: Callable[[Region], bool] = lambda region: True,
) -> None:
    """Replace each region that is wanted. The nodes must have their roles."""
    done: set[fx.Node] = set()
    while region := next_region(graph, done):
        if read_again(graph, region):
            continue
        done.update(n for n in region.nodes if not facts(n).free)
        if region.outputs and not _is_plain_lookup(region) and wanted(region):
            _replace(graph, region, template, make_call)


def _is_plain_lookup(region: Region) -> bool:
    """Tell whether the table's own kernels can do all of it. They always count their keys."""
    call = region.lookup
    if not call or any(n not in call.users for n in region.outputs):
        return False
    return lookups_in(call)[0].entry.work == "all"


def needs_gradient(nodes: list[fx.Node]) -> bool:
    examples = pytree.tree_leaves(list(map(example, nodes)))
    return any(x is not None and x.requires_grad for x in examples)


def table_call(graph: fx.Graph, kernel: Kernel, inputs: list[fx.Node]) -> fx.Node | None:
    """Add the call of a kernel whose first input is a lookup. Return None for any other."""
    if (lookup := as_lookup(inputs[0])) is None:
        return None
    weights = [lookup.weights] if lookup.weights else []
    arguments = (*inputs[0].args[:-3], weights + inputs[1:], *kernel.key)
    return graph.call_function(torch.ops.keyrow.lookup.default, arguments)


def _build(region: Region, batch_of_one: bool) -> Builder:
    symbols = {text: n for node in region.nodes for text, n in symbols_before(node).items()}
    builder = Builder(symbols, batch_of_one)
    if region.lookup is not None:
        builder.start_with_rows(region.lookup)
    for node in region.nodes:
        if node is not region.lookup:
            lower(builder, node, facts(node).trace)
    for node in region.outputs:
        builder.values[node].permute(_memory_order(node)).output()
    require(not builder.misses_a_broadcast())
    return builder


def _memory_order(node: fx.Node) -> list[int]:
    """Return the axes as eager PyTorch lays them out, because later views may depend on that."""
    tensor = example(node)
    return list(range(tensor.ndim) if tensor.is_contiguous() else tensor.dim_order())


def _replace(graph: fx.Graph, region: Region, template: str, make_call: MakeCall) -> None:
    try:
        builder = _build(region, batch_of_one=True)  # To share the kernel of all other sizes.
    except ValueError:  # That 1 has to broadcast.
        builder = _build(region, batch_of_one=False)
    kernel = kernel_for(str(builder.graph), template)

    anchor = region.nodes[-1].next
    with graph.inserting_before(anchor):
        inputs = [_as_node(graph, source, builder.device) for source in builder.inputs]
        call = make_call(graph, kernel, inputs)
        for i, old in enumerate(region.outputs):
            new = graph.call_function(operator.getitem, (call, i))
            order = _memory_order(old)
            if order != sorted(order):
                new = graph.call_method("permute", (new, [order.index(j) for j in sorted(order)]))
            if needs_gradient(inputs) and not example(old).requires_grad:
                new = graph.call_method("detach", (new,))
            new.meta["example_value"] = example(old)
            old.replace_all_uses_with(new)
    for node in reversed(region.nodes):
        if not node.users:
            graph.erase_node(node)
    _restore_order(graph, anchor)


def _as_node(graph: fx.Graph, source: Any, device: torch.device | None) -> Any:
    if not isinstance(source, Carrier):
        return source
    args = tuple(_as_node(graph, argument, device) for argument in source.args)
    kwargs: dict[str, Any] = {"dtype": source.dtype, "device": device} if source.dtype else {}
    return graph.call_function(source.function, args, kwargs)


def _restore_order(graph: fx.Graph, anchor: fx.Node) -> None:
    """Move the nodes that now come before their inputs to just after the call's results."""
    placed: set[fx.Node] = set()
    for node in list(graph.nodes):
        if node is anchor:
            return
        if placed.issuperset(node.all_input_nodes):
            placed.add(node)
        else:
            anchor.prepend(node)
