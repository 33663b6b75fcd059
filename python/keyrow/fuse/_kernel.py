"""A fused graph as a differentiable function of tensors, and as a PyTorch operator."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from keyrow._operators import define_operator, hollow
from keyrow._runtime import get_include
from keyrow.fuse._native import Graph, Program, Template


class Kernel:
    """Get one from `kernel_for`, so that equal graphs share their compiled code."""

    def __init__(self, text: str, template: str) -> None:
        self.key = (text, template)
        self.graph = Graph.parse(text)
        self.program = Program(self.graph, Template[template], get_include())
        outputs = enumerate(self.graph.outputs)
        self.float_outputs = tuple(i for i, (dtype, _) in outputs if "float" in dtype)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        return _differentiable(self, _run_directly, inputs)


Run = Callable[[Kernel, Sequence[Tensor]], Sequence[Tensor]]

kernel_for = cache(Kernel)


@cache
def gradient_of(kernel: Kernel, wanted: tuple[int, ...], given: tuple[int, ...]) -> Kernel:
    return kernel_for(str(kernel.graph.gradient(wanted, given)), kernel.key[1])


@cache
def over_rows(kernel: Kernel, dtype: str, bags: tuple[bool, bool, bool] | None) -> Kernel:
    """`bags` tells whether they have offsets, whether weights, and whether they are averaged."""
    graph = kernel.graph.over_bags(dtype, *bags) if bags else kernel.graph.over_rows(dtype)
    return kernel_for(str(graph), kernel.key[1])


@cache
def with_rows(kernel: Kernel) -> Kernel:
    """Return a kernel that also gives its first input, last."""
    graph = Graph.parse(kernel.key[0])
    graph.input_numbered(0).output()
    return kernel_for(str(graph), kernel.key[1])


@cache
def factored(kernel: Kernel) -> Kernel | None:
    graph = kernel.graph.factored()
    return None if graph is None else kernel_for(str(graph), kernel.key[1])


@cache
def read_by_gradient(kernel: Kernel, wanted: tuple[int, ...]) -> list[bool]:
    graph = gradient_of(kernel, wanted, kernel.float_outputs).graph
    return [graph.reads(i) for i in range(len(kernel.graph.inputs))]


def to_save(
    kernel: Kernel, wanted: tuple[int, ...], inputs: Sequence[Tensor], first: int = 0
) -> list[Tensor]:
    """Of an input that gives the gradient only its sizes, keep only those: it may then change."""
    read = read_by_gradient(kernel, wanted)[first:]
    return [x if keep else hollow(x, x.shape) for x, keep in zip(inputs, read, strict=True)]


def defined(grads: Sequence[Tensor | None]) -> dict[int, Tensor]:
    # DLPack cannot tell of a lazy negation.
    return {i: g.resolve_neg() for i, g in enumerate(grads) if g is not None}


def _run_directly(kernel: Kernel, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return kernel.program(*inputs)


def _run_as_operator(kernel: Kernel, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    outputs: list[Tensor] = torch.ops.keyrow.run(*kernel.key, inputs)
    return outputs


def _differentiable(kernel: Kernel, run: Run, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        outputs: tuple[Tensor, ...] = _Fused.apply(kernel, run, *inputs)
        return outputs
    return run(kernel, inputs)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, run: Run, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.kernel, ctx.run = kernel, run
        ctx.wanted = tuple(i for i, x in enumerate(inputs) if x.requires_grad)
        ctx.save_for_backward(*to_save(kernel, ctx.wanted, inputs))
        ctx.set_materialize_grads(False)
        return tuple(run(kernel, inputs))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        given = defined(grads)
        inputs = ctx.saved_tensors
        kernel = gradient_of(ctx.kernel, ctx.wanted, tuple(given))
        results = _differentiable(kernel, ctx.run, (*inputs, *given.values()))
        found = dict(zip(ctx.wanted, results, strict=True))
        return None, None, *map(found.get, range(len(inputs)))


# `fused` stands in the graph that AOTAutograd traces, and leaves calls of `run` for Inductor.
_SCHEMA = "(str graph, str template, Tensor[] inputs) -> Tensor[]"


def _fused(text: str, template: str, inputs: list[Tensor]) -> list[Tensor]:
    return list(_differentiable(kernel_for(text, template), _run_as_operator, inputs))


def _run(text: str, template: str, inputs: list[Tensor]) -> list[Tensor]:
    return kernel_for(text, template).program(*inputs)


def fake_outputs(text: str, template: str, inputs: list[Tensor]) -> list[Tensor]:
    graph = kernel_for(text, template).graph
    sizes = {
        dim: size
        for (_, shape), x in zip(graph.inputs, inputs, strict=True)
        for dim, size in zip(shape, x.shape, strict=True)
        if dim < 0
    }
    return [
        inputs[0].new_empty([sizes.get(dim, dim) for dim in shape], dtype=getattr(torch, dtype))
        for dtype, shape in graph.outputs
    ]


torch.library.define("keyrow::fused", _SCHEMA)
torch.library.impl("keyrow::fused", "CompositeImplicitAutograd", _fused)
define_operator("keyrow::run", _SCHEMA, _run, fake_outputs)
