"""A pass over one table, in which a fused kernel takes the place of the read."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow import _core
from keyrow._operators import hollow
from keyrow.fuse import _kernel, _native
from keyrow.fuse._kernel import Kernel
from keyrow.fuse._kernel import fake_outputs as fake_outputs
from keyrow.nn._compiled import Entry
from keyrow.nn._features import Feature, result_shape
from keyrow.nn._handle import Handle
from keyrow.nn._replay import inserting


class FusedPass:
    """The kernel's first input is the rows, pooled if the feature is.

    The pass's own inputs are any weights of the feature, and then the kernel's others. `wanted` has
    the handle before those.
    """

    def __init__(
        self, handle: Handle, entry: Entry, feature: Feature, kernel: tuple[str, str]
    ) -> None:
        self.handles = [handle]
        self._table, self._entry, self._feature = handle.table._native, entry, feature
        self._mode = _mode_of(entry, feature)
        self._trains = inserting(self.handles, [entry.trains], [feature])[0]
        self._kernel = _kernel.kernel_for(*kernel)
        self._probe = _core.Probe()
        self._rows: Tensor | None = None  # If None, the backward pass reads them again.

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[list[Tensor], tuple[()]]:
        entry, keys, kernel = self._entry, self._feature[0], self._kernel
        needs_rows = wanted and _kernel.read_by_gradient(kernel, _numbers(entry, wanted))[0]
        # Pooled rows are few. Others can be read again only if no later lookup changes them.
        keeps_rows = needs_rows and (self._mode or not (entry.settled and self._trains))
        first = entry.work == "all"
        kernel = _kernel.with_rows(kernel) if keeps_rows else kernel
        results = _program(kernel, entry, self._mode).read(
            self._table,
            self._feature,
            self._mode,
            self._trains and first,
            first,
            self._probe if wanted else None,
            *inputs[entry.has_weights :],
        )
        if keeps_rows:
            self._rows = results.pop()
        elif needs_rows:
            self._feature = (keys.clone(), None, None, True)
        elif wanted:
            shape = result_shape(self._feature, entry.mode, entry.dim)
            self._rows = hollow(results[0], shape, torch.float32)
        return results, ()

    def gradients(
        self, inputs: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Any]:
        entry, given = self._entry, _kernel.defined(grads)
        numbers = _numbers(entry, wanted)
        kernel = _kernel.gradient_of(self._kernel, numbers, tuple(given))
        factored = _kernel.factored(kernel) if wanted[0] and not self._mode else None
        found = self._run(factored or kernel, (*inputs[entry.has_weights :], *given.values()))

        own: list[Any] = [None] * (1 + entry.has_weights)
        if factored:
            others = len(numbers) - 1
            own[0] = _native.factored_gradient(self._table, self._probe, found[others:])
        elif numbers[0] == 0:
            rows = found.pop(0).contiguous()
            if wanted[0]:
                own[0] = self._table.backward(self._probe, rows)
            if entry.has_weights and wanted[1]:
                own[1] = self._table.backward_weights(self._probe, rows).view(inputs[0].shape)
        return own + [found.pop(0) if flag else None for flag in wanted[len(own) :]]

    def _run(self, kernel: Kernel, others: Sequence[Tensor]) -> list[Tensor]:
        if self._rows is not None:
            return kernel.program(self._rows, *others)
        program = _program(kernel, self._entry, None)
        grads = program.read(self._table, self._feature, None, False, False, None, *others)
        _native.check_rows_unchanged(self._table, self._probe)
        return grads


def explain_read(
    handle: Handle, entry: Entry, feature: Feature, kernel: Kernel, others: Sequence[Tensor]
) -> _native.Explanation:
    """Plan the kernel of a forward pass, and change nothing."""
    mode = _mode_of(entry, feature)
    program = _program(kernel, entry, mode)
    return program.explain_read(handle.table._native, feature, mode is not None, *others)


def resolve(handle: Handle, trains: bool, features: list[Feature]) -> None:
    """Insert and count the keys of these features in one call, and read no row."""
    insert = inserting([handle] * len(features), [trains] * len(features), features)[0]
    _native.resolve(handle.table._native, features, insert)


def to_save(
    entry: Entry, kernel: tuple[str, str], wanted: tuple[bool, ...], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return what the backward pass needs of the pass's inputs."""
    weights = [hollow(x, x.shape) for x in inputs[: entry.has_weights]]
    others, numbers = inputs[entry.has_weights :], _numbers(entry, wanted)
    return weights + _kernel.to_save(_kernel.kernel_for(*kernel), numbers, others, first=1)


def _mode_of(entry: Entry, feature: Feature) -> str | None:
    """Bags of one key need no pooling."""
    return entry.mode if feature[0].ndim > 1 or entry.has_offsets else None


def _program(kernel: Kernel, entry: Entry, mode: str | None) -> _native.Program:
    bags = (entry.has_offsets, entry.has_weights, mode == "mean") if mode else None
    return _kernel.over_rows(kernel, entry.dtype, bags).program


def _numbers(entry: Entry, wanted: tuple[bool, ...]) -> tuple[int, ...]:
    """Return the kernel's inputs that need a gradient. That of the weights takes the rows'."""
    own = 1 + entry.has_weights
    return tuple(itertools.compress(itertools.count(), (any(wanted[:own]), *wanted[own:])))
