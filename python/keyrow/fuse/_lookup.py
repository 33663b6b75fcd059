"""A lookup in a keyrow table, as it stands in Dynamo's graph. `keyrow.nn` defines the operator."""

from typing import Any, NamedTuple

from torch import fx


class Lookup(NamedTuple):
    """The operator's arguments. With a `graph`, it returns that kernel's results on the rows."""

    handle: Any
    token: Any
    keys: Any
    insert: bool
    dim: int
    dtype: str
    settled: bool
    graph: str
    template: str
    inputs: list[Any]


def as_lookup(node: fx.Node) -> Lookup | None:
    if str(node.target) != "keyrow.lookup.default":
        return None
    return Lookup(*node.args)  # type: ignore[arg-type]
