"""Gives sequences of IDs lookups of their own, so that kernels can read their rows in place.

Where a table is then read several times, one call first inserts and counts all the keys, as the
original did. The others only read.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import fx

from keyrow.fuse._lookup import Lookup, add_call, add_part, as_lookup, commutes, separable
from keyrow.fuse._regions import Region, escapes, reductions_of
from keyrow.fuse._roles import facts, note_lookup
from keyrow.fuse._tracing import example


def separate_sequences(graph: fx.Graph) -> None:
    """Take the tables that hold sequences out of each collection's call."""
    for call in list(graph.nodes):
        if len(lookups := separable(call)) < 2:
            continue
        parts: dict[Any, fx.Node] = {part.args[1]: part for part in call.users}
        by_table: dict[fx.Node, list[int]] = {}
        for f, lookup in enumerate(lookups):
            by_table.setdefault(lookup.token, []).append(f)
        apart = [
            features
            for features in by_table.values()
            if all(_cannot_fail(lookups[f], lookups[features[0]]) for f in features)
            and any(f in parts and _is_sequence(lookups[f], parts[f]) for f in features)
        ]
        if not apart:
            continue
        with graph.inserting_before(call):
            rest = sorted(set(range(len(lookups))).difference(*apart))
            _take_over(call, lookups, parts, rest)
            for features in apart:
                if len(features) > 1 or features[0] not in parts:
                    _add_resolution(graph, [lookups[f] for f in features])
                    for f in features:
                        lookups[f] = lookups[f].doing("rows")
                for f in sorted(parts.keys() & features):
                    _take_over(call, lookups, parts, [f])
        graph.erase_node(call)


def read_again(graph: fx.Graph, region: Region) -> bool:
    """Give a later kernel its own read, if the region would write the rows out only for that."""
    call = region.lookup
    lookup = call and as_lookup(call)
    if not call or not lookup or lookup.entry.mode or len(call.users) != 1:
        return False
    (rows,) = call.users
    inside = set(region.nodes)
    later = sorted(user for user in rows.users if user not in inside)
    views = (user for user in rows.users if user in inside and facts(user).free)
    if not later or not reductions_of(later) or any(escapes(view, inside) for view in views):
        return False
    if not commutes(graph, lookup) or (later[0] is rows.next and len(later) == len(rows.users)):
        return False

    def read_before(place: fx.Node, users: Iterable[fx.Node]) -> None:
        with graph.inserting_before(place):
            again = add_call(graph, [lookup.doing("rows")], example(call))
            part = add_part(again, 0)
        note_lookup(again)
        for user in users:
            user.replace_input_with(rows, part)

    if lookup.entry.work == "all":
        with graph.inserting_before(call):
            _add_resolution(graph, [lookup])
    read_before(later[0], later)
    if rows.users:
        read_before(call, list(rows.users))
    graph.erase_node(rows)
    graph.erase_node(call)
    return True


def _cannot_fail(lookup: Lookup, first: Lookup) -> bool:
    """A call that fails must change no table, and the others have had theirs by then."""
    entry = lookup.entry
    unpooled = entry.mode is None and lookup.fits_a_kernel
    return unpooled and entry.trains == first.entry.trains and (entry.settled or not entry.trains)


def _is_sequence(lookup: Lookup, rows: fx.Node) -> bool:
    """With one ID a sample, a call of its own would cost more than the rows that it spares."""
    ends = reductions_of(rows.users)
    return bool(ends) and (example(lookup.keys).ndim > 1 or any(facts(n).pools for n in ends))


def _add_resolution(graph: fx.Graph, lookups: Sequence[Lookup]) -> None:
    note_lookup(add_call(graph, [lookup.doing("keys") for lookup in lookups], []))


def _take_over(
    old: fx.Node, lookups: list[Lookup], parts: dict[int, fx.Node], features: list[int]
) -> None:
    """Add a call that gives these features' results in the place of the old one."""
    if not features:
        return
    call = add_call(old.graph, [lookups[f] for f in features], [example(old)[f] for f in features])
    for number, f in enumerate(features):
        if f in parts:
            parts[f].args = (call, number)
            old.prepend(parts[f])
    note_lookup(call)
