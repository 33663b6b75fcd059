"""Cuts a model into lookups, and programs of stock operations between them.

A served model works on a growing list of arrays: its arguments, and then the results of each step.
A program is the model's own `forward` under `torch.export`, with the rows of earlier lookups as
further inputs. The last one gives the model's results. Those before it give the IDs that the model
works out for some of its lookups.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import Dim, ExportedProgram
from torch.export.passes import move_to_device_pass

from keyrow import _torch
from keyrow._table import Table
from keyrow.nn._features import Feature, result_shape
from keyrow.nn._module import TableModule
from keyrow.serve import _trees

Rows = dict[int, list[Tensor]]
"""The results of some of a model's lookups, by their number."""


@dataclass
class _Lookup:
    tables: list[Table]
    modes: list[str | None]
    features: list[Feature]
    concat: bool
    results: list[Tensor]

    @property
    def arrays(self) -> list[Tensor]:
        return [x for feature in self.features for x in feature[:3] if x is not None]


class _Recorder:
    """Takes the place of the tables. A lookup whose results it was not given reads zeros."""

    def __init__(self) -> None:
        self.begin({}, [])

    def begin(self, given: Rows, wanted: list[int]) -> None:
        self.given, self.wanted = given, wanted
        self.copies: list[Tensor] = []  # Of the arrays of the wanted lookups.
        self.lookups: list[_Lookup] = []

    def __call__(
        self, modules: Sequence[TableModule], modes: Any, features: list[Feature], concat: bool
    ) -> list[Tensor]:
        number = len(self.lookups)
        results = self.given.get(number) or _zeros(modules, modes, features, concat)
        self.lookups.append(_Lookup([m.table for m in modules], modes, features, concat, results))
        if number in self.wanted:
            self.copies += [x.clone() for x in self.lookups[-1].arrays]
        return results


def _zeros(
    modules: Sequence[TableModule], modes: Any, features: list[Feature], concat: bool
) -> list[Tensor]:
    results = []
    for module, mode, feature in zip(modules, modes, features, strict=True):
        shape = result_shape(feature, mode, module.table.dim)
        device = module.handle.device if module.handle.is_cuda else feature[0].device
        results.append(torch.zeros(shape, dtype=torch.float32, device=device))
    return [torch.cat(results, -1)] if concat else results


@contextmanager
def _recorded(model: torch.nn.Module) -> Iterator[_Recorder]:
    """Put the model in eval mode, with a recorder for its tables."""
    recorder, modes = _Recorder(), {module: module.training for module in model.modules()}
    holders = [module for module in modes if isinstance(module, TableModule)]
    try:
        model.eval()
        for module in holders:
            module._lend(recorder)
        with torch.no_grad(), _torch.any_size_may_be_one():
            yield recorder
    finally:
        for module in holders:
            module._take_back()
        for each, training in modes.items():
            each.training = training


class _Program(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, run: Any) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *arrays: Tensor) -> Any:
        return self.run(self.model, arrays)


class Traced:
    """`plan` is the part of the index that says how to run `programs`."""

    @torch.inference_mode(False)
    def __init__(self, model: torch.nn.Module, args: tuple[Any, ...], tables: list[Table]) -> None:
        self._model, self._tables = model, {table: n for n, table in enumerate(tables)}
        self._takes = _trees.described(args, _is_dense, "example_args")
        found = _trees.leaves(args, self._takes, "example_args")
        self._args = [x.detach().clone(memory_format=torch.contiguous_format) for _, x in found]
        self.programs: list[ExportedProgram] = []
        self._steps: list[dict[str, Any]] = []
        self._count = len(self._args)  # Of the arrays so far.
        self._done: dict[int, range] = {}  # The places of each finished lookup's results.

        with _recorded(model) as self._recorder:
            results = model(*_trees.built(self._takes, iter(self._args)))
            self._lookups = self._recorder.lookups
            self._gives = _trees.described(results, _is_dense, "the model's result")
            self._cut()
        arguments = [{"dtype": _name(x.dtype), "axes": x.ndim} for x in self._args]
        self.plan = {"takes": self._takes, "arguments": arguments, "gives": self._gives}
        self.plan["steps"] = self._steps

    def _cut(self) -> None:
        if self._is_one_sample():
            raise ValueError(
                "example_args must have at least 2 samples, or a trace cannot tell the batch from "
                "an axis that broadcasts"
            )
        places = {id(x): place for place, x in enumerate(self._args) if not _torch.version(x)}
        computed = []
        for number, lookup in enumerate(self._lookups):
            if all(id(x) in places for x in lookup.arrays):
                self._add_lookup(number, (places[id(x)] for x in lookup.arrays))
            else:
                computed.append(number)
        for wave in self._waves(computed):
            outputs = iter(self._add_program(wave))
            for number in wave:
                self._add_lookup(number, outputs)
        self._add_program([])
        self._check_free_batch()

    def _is_one_sample(self) -> bool:
        return all(len(x) < 2 for x in self._args if x.ndim)

    def _check_free_batch(self) -> None:
        limits = self._steps[-1]["limits"][len(self._args) :]
        firsts = [axes[0] for axes in limits if axes and len(axes) > 1]
        if firsts and all(least == most for least, most in firsts):
            raise ValueError(
                f"The model works only on batches of {firsts[0][0]}. In its forward, write "
                "x.shape[0] for len(x) or int(x.shape[0]), and loop over no samples."
            )

    def _waves(self, computed: list[int]) -> list[list[int]]:
        """Group lookups so that the IDs of each need only the rows of earlier groups."""
        if len(computed) < 2:
            return [computed] if computed else []
        every = range(computed[-1])
        graph = self._exported(every, computed).graph
        inputs = graph.find_nodes(op="placeholder")[::-1]
        needs: dict[fx.Node, set[int]] = {}
        for number in reversed(every):
            for _ in self._lookups[number].results:
                needs[inputs.pop(0)] = {number}
        for node in graph.nodes:
            needs.setdefault(node, set().union(*(needs[x] for x in node.all_input_nodes)))
        outputs = iter(graph.output_node().args[0])
        waves: dict[int, int] = {}
        for number in computed:
            needed = set().union(*(needs[next(outputs)] for _ in self._lookups[number].arrays))
            waves[number] = max((waves[n] + 1 for n in needed if n in waves), default=0)
        return [[n for n in computed if waves[n] == wave] for wave in sorted(set(waves.values()))]

    def _add_lookup(self, number: int, places: Iterator[int]) -> None:
        lookup = self._lookups[number]
        features = [
            [*(x if x is None else next(places) for x in feature[:3]), feature[3]]
            for feature in lookup.features
        ]
        tables = [self._tables[table] for table in lookup.tables]
        self._steps.append(
            {"tables": tables, "modes": lookup.modes, "features": features, "concat": lookup.concat}
        )
        self._done[number] = self._new_places(len(lookup.results))

    def _add_program(self, wanted: list[int]) -> range:
        program = self._exported(list(self._done), wanted)
        places = [*range(len(self._args)), *(p for each in self._done.values() for p in each)]
        inputs = program.graph.find_nodes(op="placeholder")[-len(places) :]
        limits = [_limits(program, node) if node.users else None for node in inputs]
        self._steps.append({"program": len(self.programs), "inputs": places, "limits": limits})
        self.programs.append(move_to_device_pass(program, "cpu"))
        return self._new_places(len(program.graph_signature.user_outputs))

    def _new_places(self, count: int) -> range:
        self._count += count
        return range(self._count - count, self._count)

    def _exported(self, known: Sequence[int], wanted: list[int]) -> ExportedProgram:
        """Return a program that gives the arrays of `wanted` lookups, or with none the results."""

        def run(model: torch.nn.Module, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
            # What the model changes in place, a later program needs as it was.
            pairs = zip(inputs, changed, strict=True)
            arrays = (x.clone() if is_changed else x for x, is_changed in pairs)
            args = _trees.built(self._takes, arrays)
            given = {n: [next(arrays) for _ in self._lookups[n].results] for n in known}
            self._recorder.begin(given, wanted)
            results = [x for _, x in _trees.leaves(model(*args), self._gives, "the result")]
            return tuple(self._recorder.copies if wanted else results)

        rows = [x for number in known for x in self._lookups[number].results]
        shapes = [[Dim.AUTO if size else Dim.STATIC for size in x.shape] for x in self._args]
        shapes += [[Dim.AUTO] * (x.ndim - 1) + [Dim.STATIC] for x in rows]
        inputs = (*self._args, *rows)
        changed = [_torch.version(x) != 0 for x in inputs]
        program = torch.export.export(
            _Program(self._model, run), inputs, dynamic_shapes=(tuple(shapes),), strict=False
        )
        graph = program.graph
        while wanted and not (last := graph.output_node().prev).users:
            graph.erase_node(last)  # It comes after the lookups, even if it has a side effect.
        graph.eliminate_dead_code()
        for node in graph.nodes:  # A server is not to get the trainer's paths and source.
            node.meta.pop("stack_trace", None)
        program.graph_module.recompile()
        return program


def _is_dense(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout is torch.strided and not value.is_nested


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _limits(program: ExportedProgram, node: fx.Node) -> list[list[int | None]]:
    """Return the least and the most that each axis of an input may have."""
    limits: list[list[int | None]] = []
    for size in node.meta["val"].shape:
        if isinstance(size, int) or size.node.expr.is_number:
            limits.append([int(size), int(size)])
            continue
        bounds = program.range_constraints.get(size.node.expr)
        least, most = (float(bounds.lower), float(bounds.upper)) if bounds else (0, 2.0**63)
        # A least size of 1 or 2 is only PyTorch's caution.
        limits.append([int(least) if least > 2 else 0, int(most) if most < 2**62 else None])
    return limits
