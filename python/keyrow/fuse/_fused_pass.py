"""A pass over one table, in which a fused kernel takes the place of the read."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from keyrow import _core
from keyrow._operators import hollow
from keyrow.fuse import _kernel
from keyrow.fuse._kernel import fake_outputs as fake_outputs
from keyrow.nn._features import Feature
from keyrow.nn._handle import Handle
from keyrow.nn._replay import inserting


class FusedPass:
    """The kernel's first input is the rows. Among `wanted`, the handle stands for them."""

    def __init__(
        self, handle: Handle, trains: bool, feature: Feature, kernel: tuple[str, str]
    ) -> None:
        self.handles = [handle]
        self._table, self._dtype = handle.table._native, handle.table.dtype
        self._insert = inserting(self.handles, [trains], [feature])[0]
        self._kernel = _kernel.kernel_for(*kernel)
        self._keys = feature[0]
        self._probe = _core.Probe()
        self._rows: Tensor | None = None  # If None, the backward pass reads them again.

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[list[Tensor], tuple[()]]:
        keys, probe = self._keys, self._probe if wanted else None
        needs_rows = wanted and _kernel.read_by_gradient(self._kernel, _numbers(wanted))[0]
        if needs_rows and not (self.handles[0].traits.endswith("True") and self._insert):
            # A later lookup may change what these keys read.
            self._rows = self._table.lookup(keys, self._insert, probe)
            return self._kernel.program(self._rows, *inputs), ()
        program = _kernel.over_rows(self._kernel, self._dtype).program
        results, self._slots = program.read(self._table, keys, self._insert, probe, *inputs)
        if needs_rows:
            self._keys, self._witness = keys.clone(), _witness(self._table)
        elif wanted:
            self._rows = hollow(results[0], (*keys.shape, self._table.dim()), torch.float32)
        return results, ()

    def gradients(
        self, inputs: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> list[Any]:
        given = _kernel.defined(grads)
        kernel = _kernel.gradient_of(self._kernel, _numbers(wanted), tuple(given))
        others = (*inputs, *given.values())
        if self._rows is None:
            found = iter(self._reread(kernel, others))
        else:
            found = iter(kernel.program(self._rows, *others))
        gradients: list[Any] = [next(found) if flag else None for flag in wanted]
        if wanted[0]:
            gradients[0] = self._table.backward(self._probe, gradients[0].contiguous())
        return gradients

    def _reread(self, kernel: _kernel.Kernel, others: Sequence[Tensor]) -> list[Tensor]:
        self._table.backward_weights(self._witness, self._keys.new_empty(0, dtype=torch.float32))
        program = _kernel.over_rows(kernel, self._dtype).program
        grads, slots = program.read(self._table, self._keys, False, None, *others)
        if not torch.equal(slots.view(torch.int32), self._slots.view(torch.int32)):
            raise RuntimeError(
                "a key was erased between the forward and the backward pass, and a gradient needs "
                "its row; erase keys after the backward pass"
            )
        return grads


def to_save(
    kernel: tuple[str, str], wanted: tuple[bool, ...], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return what the backward pass needs of the kernel's inputs after the rows."""
    return _kernel.to_save(_kernel.kernel_for(*kernel), _numbers(wanted), inputs, first=1)


def _numbers(wanted: tuple[bool, ...]) -> tuple[int, ...]:
    return tuple(itertools.compress(itertools.count(), wanted))


def _witness(table: _core.Table) -> _core.Probe:
    """Return a probe of no keys, for `backward_weights` to refuse once any row has changed."""
    probe = _core.Probe()
    table.lookup(torch.empty(0, dtype=torch.int64, device="cpu"), False, probe)
    return probe
