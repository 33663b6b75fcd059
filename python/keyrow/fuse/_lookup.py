"""A lookup in a keyrow table, as it stands in Dynamo's graph. `keyrow.nn` defines the operator."""

from typing import Any, NamedTuple

from torch import fx

from keyrow.fuse._tracing import example
from keyrow.nn._compiled import entries_of

_MOST_AXES = 5  # Of the keys, since a kernel's values have at most six.


class Lookup(NamedTuple):
    """A read that gives each key of one feature its row."""

    handle: fx.Node
    token: fx.Node
    keys: fx.Node
    insert: bool
    dim: int
    dtype: str
    settled: bool


def as_lookup(node: fx.Node) -> Lookup | None:
    if str(node.target) != "keyrow.lookup.default":
        return None
    arguments: Any = node.args
    handles, tokens, ids, plan, concat, *_ = arguments
    entry = entries_of(plan)[0]  # A second token is another table's, or a shard's.
    if len(tokens) > 1 or concat or entry.mode or example(ids[0]).ndim > _MOST_AXES:
        return None
    traits = (entry.dim, entry.dtype, entry.settled)
    return Lookup(handles[0], tokens[0], ids[0], entry.trains, *traits)
