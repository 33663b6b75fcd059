"""Runs a function fused and eagerly, and compares the two."""

from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

# gpu_tensors.py changes these.
TEMPLATES = ("simd", "staged")
ON_EMULATOR = False


def fused(fn, template="cheapest", **options):
    """Compile `fn`, and fail if any of it is left for Inductor."""
    compiled = torch.compile(
        fn, backend="keyrow", options={"template": template}, fullgraph=True, **options
    )

    def call(*args):
        with mock.patch.dict("sys.modules", {"torch._inductor.compile_fx": None}):
            return compiled(*args)

    return call


def widened(x):
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    return x.detach().double().requires_grad_(x.requires_grad)


def results(fn, args):
    """Return the outputs, then the gradients of the arguments that want one."""
    outputs = tree_leaves(fn(*args))
    leaves = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    roots = [y for y in outputs if y.requires_grad]
    if not roots:
        return outputs
    generator = torch.Generator().manual_seed(0)
    draws = [torch.randint(-4, 5, y.shape, generator=generator, device="cpu") for y in roots]
    seeds = [(draw / 4).to(y) for draw, y in zip(draws, roots, strict=True)]
    return outputs + list(torch.autograd.grad(roots, leaves, seeds, materialize_grads=True))


def assert_matches(fn, args, compiled, wide_fn=None, terms=64):
    """Each element must be near that of float64, or else near that of eager PyTorch.

    The bound is a few roundings in the least precise dtype, and grows with the `terms` of a sum.
    """
    eager = results(fn, args)
    exact = results(wide_fn or fn, [widened(x) for x in args])
    floats = [x for x in (*args, *eager) if isinstance(x, torch.Tensor) and x.is_floating_point()]
    epsilon = max((torch.finfo(x.dtype).eps for x in floats), default=0)
    bound = 2 * epsilon + terms * torch.finfo(torch.float32).eps
    for i, (found, *references) in enumerate(
        zip(results(compiled, args), eager, exact, strict=True)
    ):
        assert (found.dtype, found.shape) == (references[0].dtype, references[0].shape), i
        near = torch.zeros(found.shape, dtype=torch.bool)
        for reference in references:
            if found.is_floating_point() and found.numel():
                reference = reference.detach().to(found.dtype).double()
                scale = reference.nan_to_num(0, 0, 0).abs().max().clamp(min=1).item()
                near |= torch.isclose(found.double(), reference, 0, bound * scale, equal_nan=True)
            else:
                near |= found == reference
        assert near.all(), f"result {i}: {found[~near][:4]}, not {references[0][~near][:4]}"
