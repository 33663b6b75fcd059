"""Shows what the back end makes of a function."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from keyrow._torch import no_recompile_limit
from keyrow.fuse._backend import direct_call, rewrite
from keyrow.fuse._fused_pass import explain_read
from keyrow.fuse._kernel import Kernel
from keyrow.fuse._lookup import as_lookup
from keyrow.nn._features import as_native
from keyrow.nn._handle import Handle


@dataclass(frozen=True)
class KernelReport:
    """One fused region. Threads wait for each other between its `stages`."""

    graph: str
    rewrites: list[str]
    template: str
    stages: int
    source: str

    def __str__(self) -> str:
        parts = {
            "graph": self.graph,
            "rewrites": "\n".join(self.rewrites),
            "template": f"{self.template}, in {self.stages} stage{'s' * (self.stages != 1)}",
            "source": self.source,
        }
        return "\n".join(f"{k}:\n{textwrap.indent(v.rstrip(), '  ')}" for k, v in parts.items())


@dataclass(frozen=True)
class Report:
    """The kernels of a forward pass, in the order that they ran."""

    kernels: list[KernelReport]

    def __str__(self) -> str:
        parts = [f"kernel {i}\n{textwrap.indent(str(k), '  ')}" for i, k in enumerate(self.kernels)]
        return "\n\n".join(parts) or "Nothing is fused: all of the function goes to Inductor."


def explain(
    fn: Callable[..., Any], /, *args: Any, template: str = "cheapest", **kwargs: Any
) -> Report:
    """Call `fn` once with its gathers fused as `torch.compile` would, and report on the kernels."""
    kernels: list[KernelReport] = []

    def reporting_call(graph: fx.Graph, kernel: Kernel, inputs: list[fx.Node]) -> fx.Node:
        lookup = as_lookup(inputs[0])

        def report(own: tuple[Any, ...], *others: Tensor) -> None:
            if lookup is None:
                e = kernel.program.explain(*own, *others)
            else:
                token, *ids = own
                feature = as_native((ids[0], ids[1], ids[2], lookup.entry.starts_only))
                e = explain_read(
                    Handle.by_number(int(token[0])), lookup.entry, feature, kernel, others
                )
            kernels.append(KernelReport(e.graph, e.rewrites, e.chosen.name, e.stages, e.source))

        own = (lookup.token, lookup.keys, lookup.offsets, lookup.weights) if lookup else inputs[:1]
        graph.call_function(report, (tuple(own), *inputs[1:]))
        return direct_call(graph, kernel, inputs)

    def backend(module: fx.GraphModule, example_inputs: Any) -> Callable[..., Any]:
        return (rewrite(module, template, reporting_call, reporting_call) or module).forward

    def call() -> Any:  # Takes the entry in Dynamo's cache, of which `fn` may have only a few.
        return fn(*args, **kwargs)

    with no_recompile_limit():
        torch.compile(call, backend=backend, dynamic=False)()
    return Report(kernels)
