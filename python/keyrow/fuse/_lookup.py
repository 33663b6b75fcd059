"""Lookups in keyrow tables, as they stand in Dynamo's graph. `keyrow.nn` defines the operator."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from keyrow.fuse._tracing import example
from keyrow.nn._compiled import Entry, entries_of, features_of

_MOST_AXES = 5  # Of the keys, since a kernel's values have at most six.


class Lookup(NamedTuple):
    """One feature of a call, which may have many."""

    handle: fx.Node
    token: fx.Node
    entry: Entry
    keys: fx.Node
    offsets: fx.Node | None
    weights: fx.Node | None

    @property
    def fits_a_kernel(self) -> bool:
        """A maximum must note its winners, and on a GPU a kernel waits to check its offsets."""
        if self.entry.mode is None:
            return bool(example(self.keys).ndim <= _MOST_AXES)
        return self.entry.mode != "max" and example(self.handle).is_cpu

    def doing(self, work: str) -> "Lookup":
        return self._replace(entry=self.entry._replace(work=work))


def is_call(node: fx.Node) -> bool:
    return str(node.target) == "keyrow.lookup.default"


def lookups_in(call: fx.Node) -> list[Lookup]:
    arguments: Any = call.args
    handles, tokens, ids, plan, _, inputs, *_ = arguments
    parts: Any = zip(
        handles, tokens, entries_of(plan), features_of(plan, ids, inputs), strict=False
    )
    return [Lookup(handle, token, entry, *feature[:3]) for handle, token, entry, feature in parts]


def separable(node: fx.Node) -> list[Lookup]:
    """Return the features of a call that gives each its own result, from a whole table."""
    if not is_call(node):
        return []
    arguments: Any = node.args
    handles, tokens, _, _, concat, _, kernel, _ = arguments
    lookups = lookups_in(node)
    sharded = len(tokens) > len(handles)
    return [] if sharded or concat or kernel or lookups[0].entry.work == "keys" else lookups


def as_lookup(node: fx.Node) -> Lookup | None:
    """Return the one feature of a call whose read a kernel can take over."""
    lookups = separable(node)
    return lookups[0] if len(lookups) == 1 and lookups[0].fits_a_kernel else None


def commutes(graph: fx.Graph, lookup: Lookup) -> bool:
    """Tell whether the graph's lookups in this table read the same rows in any order."""
    calls = graph.find_nodes(op="call_function", target=torch.ops.keyrow.lookup.default)
    trains = {
        each.entry.trains for n in calls for each in lookups_in(n) if each.token is lookup.token
    }
    return trains == {False} or (trains == {True} and lookup.entry.settled)


def add_call(graph: fx.Graph, lookups: Sequence[Lookup], results: Sequence[Any]) -> fx.Node:
    """Add a call on these features. `results` are its fake tensors."""
    arguments = (
        [lookup.handle for lookup in lookups],
        [lookup.token for lookup in lookups],
        [x for lookup in lookups for x in (lookup.keys, lookup.offsets) if x is not None],
        ";".join(" ".join(map(str, lookup.entry)) for lookup in lookups),
        False,
        [lookup.weights for lookup in lookups if lookup.weights is not None],
    )
    call = graph.call_function(torch.ops.keyrow.lookup.default, (*arguments, "", ""))
    call.meta["example_value"] = list(results)
    return call


def add_part(call: fx.Node, number: int) -> fx.Node:
    part = call.graph.call_function(operator.getitem, (call, number))
    part.meta["example_value"] = example(call)[number]
    return part
