"""What every module with a table shares: its handle, its saved state and its limits."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from keyrow import _torch
from keyrow._arrays import Array, as_vector, on_host
from keyrow._table import SHARDED, Table
from keyrow.nn._handle import Handle
from keyrow.nn._shard import tables_left_out

_DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
_REQUIRED = ("keys", "values", "seed")
_HISTORY = (
    *("counters", "last_use", "filter_flags", "clock"),
    *("waiting_keys", "waiting_counters", "waiting_last_use"),
)


class TableModule(_torch.SelfManagedModule):
    """A module that owns one table."""

    handle: Handle
    output_dtype = torch.float32
    """The type of the results. `.half()`, `.to()` and the like set it, and the table's dtype."""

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
        if "padding_idx" in options:
            raise TypeError("A table has keys and no indices: write padding_key for padding_idx")
        if "optimizer" in options:
            raise TypeError("optimizer is not an option of a module: train it with keyrow.optim")
        if options.get("seed") is None:
            options["seed"] = int(torch.randint(2**63 - 1, (), device="cpu"))
        if torch.get_default_device().type == "cuda":
            options.setdefault("device", torch.get_default_device())
        self.handle = Handle(Table(dim, **options))

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        *,
        keys: Array | None = None,
        **options: Any,
    ) -> Self:
        """Return a module in which `keys[i]`, by default `i`, has a copy of row `i`.

        The key of row `padding_idx` becomes the padding key, and so reads as zeros.
        """
        if not isinstance(embeddings, Tensor) or embeddings.ndim != 2:
            raise ValueError("embeddings must be a tensor with two axes")
        keys = as_vector(np.arange(len(embeddings)) if keys is None else on_host(keys), "keys")
        if padding_idx is not None:
            options["padding_key"] = int(keys[padding_idx])
        storable = embeddings.dtype in _DTYPES
        options.setdefault("dtype", embeddings.dtype if storable else torch.float32)
        if embeddings.is_cuda:
            options.setdefault("device", embeddings.device)
        module = cls(embeddings.shape[1], **options)
        module.table.assign(keys, embeddings.detach().cpu())
        padding = module.table.options.padding_key
        if len(module.table) != len(keys) - (padding is not None and bool((keys == padding).any())):
            raise ValueError("keys must be distinct")
        module.output_dtype = embeddings.dtype if storable else torch.float32
        return module.requires_grad_(not freeze)

    @property
    def table(self) -> Table:
        """The module's table. Another one of the same dim can be assigned."""
        table: Table = _torch.own_parameters(self)["handle"].table
        return table

    @table.setter
    def table(self, table: Table) -> None:
        if not isinstance(table, Table) or table.dim != self.table.dim:
            raise ValueError(f"table must be a Table of dim {self.table.dim}, got {table!r}")
        self.handle.point_at(table)

    @property
    def embedding_dim(self) -> int:
        """The length of a row."""
        return self.table.dim

    def extra_repr(self) -> str:
        return f"{self.table.dim}, rows={len(self.table)}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = state.pop("table", None)  # In a pickle of 0.1.0, whose handle is a plain parameter.
        super().__setstate__(state)
        if table is not None:
            Handle.adopt(self.handle, table)

    def _convert(self, fn: Callable[[Tensor], Tensor]) -> None:
        # The handle stays float32, as the gradient that it stands for does.
        moved = fn(self.handle.new_zeros(1, dtype=self.output_dtype))
        if moved.dtype not in _DTYPES or not (
            moved.is_cuda or (moved.is_cpu and not moved.is_shared())
        ):
            raise RuntimeError(
                "A keyrow table is float32, float16 or bfloat16, on a CUDA device or in this "
                "process's own memory. Convert or move the model's other modules one by one."
            )
        table = self.table
        dtype = table.dtype if moved.dtype == self.output_dtype else _DTYPES[moved.dtype]
        device = table.device if moved.device == self.handle.device else str(moved.device)
        if (dtype, device) != (table.dtype, table.device):
            table._convert(dtype, device)
            self.handle.point_at(table)
        self.output_dtype = moved.dtype

    def _entries(self) -> dict[str, Tensor]:
        if tables_left_out():
            return {}
        if self.table._shard:
            raise RuntimeError(SHARDED.format("A state_dict"))
        entries = self.table._native.export(None, True, False) | {"seed": self.table.seed}
        tensors = {}
        for name in _REQUIRED + _HISTORY:
            array = np.asarray(entries[name], np.uint64 if name in ("seed", "clock") else None)
            # Few of PyTorch's operations take uint64.
            tensor = torch.from_numpy(array.view(np.int64) if array.dtype == np.uint64 else array)
            dtype = getattr(torch, self.table.dtype) if name == "values" else tensor.dtype
            tensors[name] = tensor.to(dtype)
        return tensors

    def _load_entries(self, entries: dict[str, Any]) -> tuple[list[str], list[str]]:
        if tables_left_out():
            return [], []
        missing = [name for name in _REQUIRED if name not in entries]
        if not missing:
            known = {name: entries[name].cpu() for name in _REQUIRED + _HISTORY if name in entries}
            shard, seed = self.table._shard, int(known["seed"]) % 2**64
            # Keys do not hash evenly, so a shard may get more than its share.
            self.table._replace(shard.select(known) if shard else known, seed, evict=bool(shard))
        return missing, [name for name in entries if name not in _REQUIRED + _HISTORY]
