"""The entry point that `torch.compile` finds by the name "keyrow"."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from keyrow._torch import compile_with_inductor
from keyrow.fuse._kernel import Kernel
from keyrow.fuse._native import Template
from keyrow.fuse._regions import pays_beside_inductor
from keyrow.fuse._rewriting import MakeCall, fuse, needs_gradient, table_call
from keyrow.fuse._roles import Role, assign_roles, facts
from keyrow.fuse._separating import separate_sequences
from keyrow.fuse._tracing import is_part


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Fuse the graph's gathers, and let Inductor compile the rest.

    `options={"template": "simd"}`, `"simt"` or `"staged"` forces that template, on each region
    however small. Other options and `mode` are Inductor's.
    """
    options = dict(options or {})
    template = options.pop("template", "cheapest")
    if whole := rewrite(module, template, direct_call, _operator_call):
        return whole.forward
    return compile_with_inductor(module, example_inputs, mode, options)


def rewrite(
    module: fx.GraphModule, template: str, alone: MakeCall, beside_inductor: MakeCall
) -> fx.GraphModule | None:
    """Return a module of only kernels and views, if there is one. Else change `module` in place."""
    if template not in Template.__members__:
        raise ValueError(
            f'template must be "cheapest", "simd", "simt" or "staged", got {template!r}'
        )
    graph = module.graph
    if assign_roles(graph):
        separate_sequences(graph)
        if all(facts(n).free or facts(n).role is Role.FUSIBLE for n in graph.nodes):
            trial = copy.deepcopy(graph)
            fuse(trial, template, alone)
            if all(facts(n).free or facts(n).lookup or is_part(n) for n in trial.nodes):
                return fx.GraphModule(module, trial)
        forced = template != "cheapest"
        fuse(graph, template, beside_inductor, lambda r: forced or pays_beside_inductor(r))
    for node in graph.nodes:
        node.meta.pop("keyrow", None)
    module.recompile()
    return None


def direct_call(graph: fx.Graph, kernel: Kernel, inputs: list[fx.Node]) -> fx.Node:
    if call := table_call(graph, kernel, inputs):
        return call
    # Dynamo compiles again if an input starts to need a gradient.
    run = kernel if needs_gradient(inputs) else kernel.program

    def fused(*tensors: Tensor) -> Sequence[Tensor]:
        return run(*tensors)

    return graph.call_function(fused, tuple(inputs))


def _operator_call(graph: fx.Graph, kernel: Kernel, inputs: list[fx.Node]) -> fx.Node:
    call = table_call(graph, kernel, inputs)
    return call or graph.call_function(torch.ops.keyrow.fused.default, (*kernel.key, inputs))
