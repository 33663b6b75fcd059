"""What every module with a table shares: its handle, its saved state and its limits."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from keyrow._arrays import Array, as_vector, on_host
from keyrow._table import SHARDED, Table
from keyrow.nn._handle import bind, point, table_of
from keyrow.nn._shard import evict_excess, tables_left_out

_DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
_REQUIRED = ("keys", "values", "seed")
_HISTORY = (
    *("counters", "last_use", "filter_flags", "clock"),
    *("waiting_keys", "waiting_counters", "waiting_last_use"),
)


class TableModule(torch.nn.Module):
    """A module that owns one table."""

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
        self.table = Table(dim, **options)
        self.handle = torch.nn.Parameter(torch.zeros(1, dtype=torch.float32, device="cpu"))
        bind(self.handle, self.table)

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
    def embedding_dim(self) -> int:
        """The length of a row."""
        return self.table.dim

    def extra_repr(self) -> str:
        return f"{self.table.dim}, rows={len(self.table)}"

    def _inserts(self, handle: Tensor) -> bool:
        """Return whether a lookup inserts. Raise if a wrapper has made replicas of the table."""
        trains = handle.requires_grad
        replicated = trains and DistributedDataParallel._active_ddp_module is not None
        if (replicated and self.table._shard is None) or table_of(handle) is None:
            raise RuntimeError(
                "DistributedDataParallel and FSDP do not see a keyrow table's rows, so the ranks' "
                "tables would drift apart. Wrap the model with keyrow.distributed.parallelize."
            )
        return self.training and trains

    def _as_output(self, rows: Tensor) -> Tensor:
        return rows if self.output_dtype is torch.float32 else rows.to(self.output_dtype)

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
            point(self.handle, table)
        self.output_dtype = moved.dtype
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if tables_left_out():
            return
        if self.table._shard:
            raise RuntimeError(SHARDED.format("A state_dict"))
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
        if tables_left_out():
            return
        mine = {n.removeprefix(prefix): t for n, t in state_dict.items() if n.startswith(prefix)}
        unexpected_keys += [prefix + name for name in mine if name not in _REQUIRED + _HISTORY]
        missing = [prefix + name for name in _REQUIRED if name not in mine]
        missing_keys += missing
        if missing:
            return
        entries = {name: mine[name].cpu() for name in _REQUIRED + _HISTORY if name in mine}
        try:
            if shard := self.table._shard:
                entries = evict_excess(shard.select(entries), self.table.options)
            self.table._replace(entries, int(entries["seed"]) % 2**64)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{prefix}{error}")
