"""What every module with a table shares: its handle, its saved state and its limits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from keyrow import _torch
from keyrow._table import Table
from keyrow.nn._features import as_tensor
from keyrow.nn._guard import draw_seed, redraw
from keyrow.nn._handle import Handle
from keyrow.nn._shard import tables_left_out
from keyrow.nn._snapshot import add_entries, loaded, snapshots

DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
_REQUIRED = ("seed", "keys", "values")
_HISTORY = (
    *("counters", "last_use", "filter_flags", "clock", "keys_seen"),
    *("waiting_keys", "waiting_counters", "waiting_last_use"),
)
_ENTRIES = (*_REQUIRED, *_HISTORY, "padding_row")
_NO_ATTRIBUTE = (
    "{!r} of a keyrow table is an entry of its state dict, and not a tensor of the module. Load "
    "with load_state_dict or keyrow.distributed.load, and give functional_call named_parameters()."
)


class TableModule(_torch.SelfManagedModule):
    """A module that holds one table."""

    weight: Handle
    """The handle. Assigning that of another module ties the two."""
    output_dtype = torch.float32
    """The type of the results. `.half()`, `.to()` and the like set it, and the table's dtype."""
    _padding: tuple[int, Tensor] | None = None
    """The padding key and what it reads as, unless that is zeros."""
    _lent: tuple[Handle, Callable[..., list[Tensor]]]
    """While `keyrow.serve.export` traces the module: its handle, and what answers its lookups."""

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
            options["seed"] = draw_seed()
        if str(options.get("device")) in ("None", "meta"):  # An empty table costs nothing.
            options.pop("device", None)
            if (default := torch.get_default_device()).type == "cuda":
                options["device"] = default
        self.weight = Handle(Table(dim, **options))

    @property
    def table(self) -> Table:
        """The module's table. Assigning that of another module ties the two."""
        return self.handle.table

    @table.setter
    def table(self, table: Table) -> None:
        self._check_fits(table)
        if (handle := Handle.of(table)) is None:
            self.handle.point_at(table)
        else:
            self.weight = handle

    @property
    def handle(self) -> Handle:
        """`weight`, the parameter that stands for the table."""
        handle: Handle | None = _torch.own_parameters(self)["weight"]
        return self._lent[0] if handle is None else handle

    @property
    def embedding_dim(self) -> int:
        """The length of a row."""
        return self.table.dim

    @property
    def num_embeddings(self) -> int:
        """The number of rows now."""
        return len(self.table)

    def prefetch(self, input: Tensor, *unused: object) -> None:
        """Start to fetch the rows for a later call with these arguments, if the table has tiers."""
        keys = as_tensor(input, "input")
        self.table.prefetch(keys.values() if keys.is_nested else keys)

    def reset_parameters(self) -> None:
        """Draw each row again from the table's `init`, with a new seed."""
        redraw(self.table, self.table.options.init)
        self._padding = None

    def extra_repr(self) -> str:
        return f"{self.table.dim}, rows={len(self.table)}"

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        if name == "weight" and not isinstance(param, Handle):
            raise TypeError(
                "The weight of a keyrow module can only be that of another one, which ties them. "
                "To start from a dense tensor, build the module with from_pretrained."
            )
        if name == "weight" and name in _torch.own_parameters(self):
            self._check_fits(getattr(param, "table", None))
        super().register_parameter(name, param)

    def _lend(self, reader: Callable[..., list[Tensor]]) -> None:
        """Hide the handle, which a tracer would take for a weight."""
        self._lent = (self.handle, reader)
        _torch.own_parameters(self)["weight"] = None

    def _take_back(self) -> None:
        _torch.own_parameters(self)["weight"] = self.handle
        vars(self).pop("_lent", None)

    def _check_fits(self, table: object) -> None:
        if not isinstance(table, Table) or table.dim != self.table.dim:
            raise ValueError(f"table must be a Table of dim {self.table.dim}, got {table!r}")
        if self.table._shard and table is not self.table:
            raise RuntimeError(
                "A sharded module cannot take another table. Assign or tie tables before "
                "parallelize, or give a whole table's rows to load_state_dict."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self.register_parameter(name, value)
        elif name == "values" and isinstance(value, Tensor):  # As functional_call would set it.
            raise RuntimeError(_NO_ATTRIBUTE.format(name))
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name in _ENTRIES:  # Some loaders look each entry of a state dict up as an attribute.
                raise AttributeError(_NO_ATTRIBUTE.format(name)) from None
            raise

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(_torch.NOT_EXPORTABLE)

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        if "table" in state:  # A pickle of 0.1.0, whose handle is a plain parameter.
            parameters = _torch.own_parameters(self)
            parameters["weight"] = parameters.pop("handle")
            Handle.adopt(self.handle, vars(self).pop("table"))

    def _convert(self, fn: Callable[[Tensor], Tensor]) -> None:
        # The handle stays float32, as the gradient that it stands for does.
        moved = fn(self.handle.new_zeros(1, dtype=self.output_dtype))
        if moved.dtype not in DTYPES or not (
            moved.is_cuda or (moved.is_cpu and not moved.is_shared())
        ):
            raise RuntimeError(
                "A keyrow table is float32, float16 or bfloat16, on a CUDA device or in this "
                "process's own memory. Convert or move the model's other modules one by one."
            )
        table = self.table
        dtype = table.dtype if moved.dtype == self.output_dtype else DTYPES[moved.dtype]
        device = table.device if moved.device == self.handle.device else str(moved.device)
        if (dtype, device) != (table.dtype, table.device):
            self.handle.convert(dtype, device)
        self.output_dtype = moved.dtype

    def _save_entries(self, state_dict: dict[str, Any], prefix: str) -> None:
        if self._padding is not None:
            state_dict[prefix + "padding_row"] = self._padding[1]
        if tables_left_out():
            return
        self.table._check_unsharded("A state_dict")
        arrays = self.table._native.export(None, True, False) | {"seed": self.table.seed}
        entries = snapshots(self.table, {name: arrays[name] for name in _REQUIRED + _HISTORY})
        add_entries(state_dict, prefix, self.table, entries)

    def _load_entries(self, entries: dict[str, Any]) -> tuple[list[str], list[str]]:
        table, entries = self.table, loaded(self.table, entries)
        unexpected = [name for name in entries if name not in _ENTRIES]
        if not tables_left_out() and (missing := [n for n in _REQUIRED if n not in entries]):
            return missing, unexpected
        key, row = table.options.padding_key, entries.get("padding_row")
        if row is not None and (key is None or row.shape != (table.dim,)):
            raise ValueError(f"padding_row needs a padding_key, and the shape ({table.dim},)")
        if not tables_left_out():
            known = {name: entries[name].cpu() for name in _REQUIRED + _HISTORY if name in entries}
            shard, seed = table._shard, int(known["seed"]) % 2**64
            # Keys do not hash evenly, so a shard may get more than its share.
            table._replace(shard.select(known) if shard else known, seed, evict=bool(shard))
        self._padding = None if row is None or key is None else (key, row.float().cpu().clone())
        return [], unexpected
