"""A running average of a model, with its tables' rows."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import swa_utils

from keyrow._table import Table
from keyrow.nn._guard import key_blocks
from keyrow.nn._handle import Handle


class AveragedModel(swa_utils.AveragedModel):
    """`torch.optim.swa_utils.AveragedModel` for a model with keyrow tables.

    The average has the model's keys. Before a key came, its row counts as its first values.
    """

    def __init__(self, model: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        for handle in self.module.parameters():
            # In 16 bits, a slow average would never move.
            if isinstance(handle, Handle) and handle.table.dtype != "float32":
                handle.convert("float32", handle.table.device)

    @torch.no_grad()
    def update_parameters(self, model: torch.nn.Module) -> None:
        """Take `model` into the average. That reads and writes each row of its tables."""
        for ours, theirs in zip(self.module.parameters(), model.parameters(), strict=True):
            if isinstance(ours, Handle) and isinstance(theirs, Handle):
                self._blend_rows(ours.table, theirs.table)
            else:
                self._blend(ours.detach(), theirs.detach())
        for buffer, current in zip(self.module.buffers(), model.buffers(), strict=True):
            if self.use_buffers:
                self._blend(buffer, current)
            else:
                buffer.copy_(current)
        self.n_averaged += 1

    def _blend(self, average: Tensor, current: Tensor) -> None:
        current, count = current.to(average.device), self.n_averaged.to(average.device)
        if count == 0:
            average.copy_(current)
        elif self.multi_avg_fn:
            self.multi_avg_fn([average], [current], count)
        else:
            average.copy_((self.avg_fn or swa_utils.get_swa_avg_fn())(average, current, count))

    def _blend_rows(self, average: Table, current: Table) -> None:
        for keys in key_blocks(average):
            average.erase(keys[~current.contains(keys)])
        options = current.options
        for keys in key_blocks(current):
            rows, new = average.lookup(keys, insert=False), ~average.contains(keys)
            first = Table(current.dim, dtype=options.dtype, init=options.init, seed=options.seed)
            rows[new] = first.lookup(keys[new])
            self._blend(rows, current.lookup(keys, insert=False))
            average.assign(keys, rows)
