"""What every module with a table shares: its handle, its saved state and its limits."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from keyrow._table import Table
from keyrow.nn._handle import bind, point

_REQUIRED = ("keys", "values", "seed")
_HISTORY = (
    *("counters", "last_use", "filter_flags", "clock"),
    *("waiting_keys", "waiting_counters", "waiting_last_use"),
)


class TableModule(torch.nn.Module):
    """A module that owns one table."""

    def __init__(self, dim: Any, extra: tuple[object, ...], options: dict[str, Any]) -> None:
        super().__init__()
        if extra and isinstance(extra[0], str):
            raise TypeError(f"Only dim goes by position: write mode={extra[0]!r}")
        if extra or "num_embeddings" in options:
            name = type(self).__name__
            row_length = extra[0] if extra else options.get("embedding_dim", dim)
            raise TypeError(
                f"keyrow.nn.{name} needs no vocabulary size, because its table grows. "
                f"Give the row's length alone: {name}({row_length})"
            )
        if "optimizer" in options:
            raise TypeError("optimizer is not an option of a module: train it with keyrow.optim")
        if options.get("seed") is None:
            options["seed"] = int(torch.randint(2**63 - 1, (), device="cpu"))
        self.table = Table(dim, **options)
        self.handle = torch.nn.Parameter(torch.zeros(1, dtype=torch.float32, device="cpu"))
        bind(self.handle, self.table)

    @property
    def embedding_dim(self) -> int:
        """The length of a row."""
        return self.table.dim

    def extra_repr(self) -> str:
        return f"{self.table.dim}, rows={len(self.table)}"

    def _inserts(self, handle: Tensor) -> bool:
        return self.training and handle.requires_grad

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "table" and "handle" in self._parameters:
            if not isinstance(value, Table) or value.dim != self.table.dim:
                raise ValueError(f"table must be a Table of dim {self.table.dim}, got {value!r}")
            point(self.handle, value)
            self.handle.grad = None
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        bind(self.handle, self.table)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Converting the handle alone would leave the rows behind.
        moved = fn(torch.zeros_like(self.handle))
        if moved.dtype != torch.float32 or not moved.is_cpu or moved.is_shared():
            raise RuntimeError(
                "A keyrow table stays in float32 in this process's CPU memory. "
                "Convert or move the model's other modules one by one."
            )
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        entries = self.table._native.export(None, True, False) | {"seed": self.table.seed}
        for name in _REQUIRED + _HISTORY:
            array = np.asarray(entries[name], np.uint64 if name in ("seed", "clock") else None)
            # Few of PyTorch's operations take uint64.
            tensor = torch.from_numpy(array.view(np.int64) if array.dtype == np.uint64 else array)
            dtype = getattr(torch, self.table.dtype) if name == "values" else tensor.dtype
            destination[prefix + name] = tensor.to(dtype)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        mine = {n.removeprefix(prefix): t for n, t in state_dict.items() if n.startswith(prefix)}
        unexpected_keys += [prefix + name for name in mine if name not in _REQUIRED + _HISTORY]
        missing = [prefix + name for name in _REQUIRED if name not in mine]
        missing_keys += missing
        if missing:
            return
        entries = {name: mine[name].cpu() for name in _REQUIRED + _HISTORY if name in mine}
        try:
            self.table._replace(entries, int(entries["seed"]) % 2**64)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{prefix}{error}")
