"""Finds the groups of nodes that become one kernel each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from keyrow.fuse._roles import Role, facts
from keyrow.fuse._tracing import example, is_part

# Bounds the time that one kernel takes to compile.
_MOST_NODES = 96

# Within Inductor's code, the call of a kernel costs more than it saves on fewer elements.
_FEWEST_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Region:
    nodes: list[fx.Node]  # In the graph's order.
    outputs: list[fx.Node]  # Never views: those are made again outside, so that they still alias.

    @property
    def lookup(self) -> fx.Node | None:
        return next((n for n in self.nodes if facts(n).lookup), None)


def next_region(graph: fx.Graph, done: set[fx.Node]) -> Region | None:
    """Return a region that has none of these nodes, and across which nothing has an effect."""
    stretch: list[fx.Node] = []
    for node in graph.nodes:
        if facts(node).role is Role.BARRIER or facts(node).waits:
            if group := _first_group(stretch, done):
                nodes = [n for n in stretch if n in group]
                return Region(nodes, [n for n in nodes if not facts(n).free and escapes(n, group)])
            stretch = []
        stretch.append(node)
    return None


def _first_group(stretch: list[fx.Node], done: set[fx.Node]) -> set[fx.Node]:
    fusible = {n for n in stretch if facts(n).role is Role.FUSIBLE} - done
    # A kernel holds its table's lock, so it takes one lookup: first that with the most rows.
    lookups = [n for n in stretch if n in fusible and facts(n).lookup]
    lookups.sort(key=_rank, reverse=True)
    groups = _downstream(stretch, fusible.difference(lookups[1:]))
    if not groups:
        return set()
    group = next((g for g in groups if not g.isdisjoint(lookups)), groups[0])
    # What follows from another load is left for the kernel of that load.
    fusible -= set().union(*groups, *(_downstream(stretch, fusible) if lookups[1:] else ()))
    _add_upstream(group, stretch, fusible)
    return group


def _rank(lookup: fx.Node) -> tuple[int, bool]:
    ends = reductions_of([user for rows in lookup.users for user in rows.users])
    return example(lookup)[0].ndim, bool(ends)


def reductions_of(users: Iterable[fx.Node]) -> set[fx.Node]:
    """Return the reductions in which these uses of rows end, if a kernel can do all up to them."""
    seen: set[fx.Node] = set()
    waiting = list(users)
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if facts(node).role is not Role.FUSIBLE or facts(node).loads:
            return set()
        if not facts(node).reduces:
            waiting += node.users
    return {node for node in seen if facts(node).reduces}


def _needs_in_memory(user: fx.Node, source: fx.Node) -> bool:
    """A table takes its keys from memory, and PyTorch works offsets out of lengths."""
    if facts(user).calls_any(("segment_reduce", "repeat_interleave")):
        return isinstance(x := example(source), Tensor) and not x.is_floating_point()
    return facts(user).lookup


def _downstream(stretch: list[fx.Node], fusible: set[fx.Node]) -> list[set[fx.Node]]:
    """Return the loads with all that follows from them, up to a node that needs outside help."""
    group_of: dict[fx.Node, set[fx.Node]] = {}
    waiting: set[fx.Node] = set()
    for node in stretch:
        sources = node.all_input_nodes
        joined = set().union(*(group_of[n] for n in sources if n in group_of))
        fits = len(joined) < _MOST_NODES or is_part(node)
        fits = fits and not any(n in group_of and _needs_in_memory(node, n) for n in sources)
        if node in fusible and waiting.isdisjoint(sources) and fits:
            if joined or facts(node).loads:
                joined.add(node)
                group_of.update(dict.fromkeys(joined, joined))
        elif joined or not waiting.isdisjoint(sources):
            waiting.add(node)
    return list({id(group): group for group in group_of.values()}.values())


def _add_upstream(group: set[fx.Node], stretch: list[fx.Node], fusible: set[fx.Node]) -> None:
    """Add the work on indices, sources and side inputs that only the group needs."""
    for node in reversed(stretch):
        used = any(user in group and not _needs_in_memory(user, node) for user in node.users)
        if node not in fusible or not used or len(group) >= 2 * _MOST_NODES:
            continue
        single = isinstance(example(node), Tensor) and not is_part(node)
        alone = facts(node).free or not escapes(node, group)
        if single and alone and not facts(node).multiplies_matrices:
            group.add(node)


def escapes(node: fx.Node, group: set[fx.Node]) -> bool:
    """Tell whether the node's value must be written out."""
    return any(
        user not in group
        or _needs_in_memory(user, node)
        or (facts(user).free and escapes(user, group))
        for user in node.users
    )


def pays_beside_inductor(region: Region) -> bool:
    """Tell whether the region is better off as a kernel than as a part of Inductor's loops."""
    if region.lookup is not None:
        return True  # It is a call of its own in any case.
    loaded = [_loaded(n) for n in region.nodes if facts(n).loads]
    # A guard on the sizes would compile again for a new batch, so those of this call decide.
    total = sum(loaded)
    now = total if isinstance(total, int) else total.node.hint
    if now is not None and now < _FEWEST_ELEMENTS:
        return False
    # Rows that would be written out only for Inductor to loop over, it had better load itself.
    result, *more = region.outputs
    if more or not any(statically_known_true(example(result).numel() >= n) for n in loaded):
        return True
    return all(map(_needs_memory, set(result.users).difference(region.nodes)))


def _loaded(node: fx.Node) -> Any:
    """Return the number of elements that a load reads."""
    for call in facts(node).trace.calls:
        if "embedding_bag" in call.name:
            return call.args[0].shape[1] * call.args[1].numel()
    return example(node).numel()


def _needs_memory(user: fx.Node) -> bool:
    found = facts(user)
    if found.role is not Role.BARRIER and found.free:
        return all(map(_needs_memory, user.users))
    return user.op == "output" or found.multiplies_matrices
