"""Many features and their tables, served in one native call."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from keyrow._arguments import as_count, as_pooling
from keyrow._rows import Rows
from keyrow._table import Table
from keyrow._text import hash_strings
from keyrow.nn._features import Feature, as_bags, as_keys, from_keyed_jagged
from keyrow.nn._module import TableModule
from keyrow.nn._reading import read_tables


class EmbeddingCollection(torch.nn.Module):
    """Gives each feature of a batch one row a sample, from tables of any dims.

    Args:
        tables: Each table's name, which is also a feature. Its value is the dim, or a dict with
            "dim" and that table's own `mode` and options.
        features: Further features, each with the name of the table that it shares.
        mode: How a sample's IDs are pooled: "sum", "mean" or "max". With None, each ID gets a row.
        options: Those of `keyrow.Table`, for each table. One `seed` gives each table another.
    """

    def __init__(
        self,
        tables: Mapping[str, int | Mapping[str, Any]],
        features: Mapping[str, str] | None = None,
        *,
        mode: Literal["sum", "mean", "max"] | None = "sum",
        **options: Any,
    ) -> None:
        super().__init__()
        self.embeddings = torch.nn.Module()
        self.modes: dict[str, str | None] = {}
        seed = options.pop("seed", None)
        for name, given in tables.items():
            if not isinstance(name, str) or not name or "." in name:
                raise ValueError(f'a table\'s name must be text with no ".", got {name!r}')
            own = options | (dict(given) if isinstance(given, Mapping) else {"dim": given})
            if seed is not None:
                own.setdefault("seed", (as_count(seed, "seed") + int(hash_strings(name))) % 2**64)
            self.modes[name] = own.pop("mode", mode)
            if self.modes[name] is not None:
                as_pooling(str(self.modes[name]))
            # add_module would refuse a name such as "type".
            self.embeddings._modules[name] = TableModule(own.pop("dim", None), (), own)
        self.features = {name: name for name in tables} | dict(features or {})
        for feature, table in self.features.items():
            if table not in tables:
                raise ValueError(f"feature {feature!r} names {table!r}, not one of {list(tables)}")

    def __getitem__(self, table: str) -> TableModule:
        """Return the module that holds this table and its handle, to freeze it or to group it."""
        module: Any = self.embeddings._modules[table]
        return module  # type: ignore[no-any-return]

    @property
    def tables(self) -> dict[str, Table]:
        """The tables by name."""
        return {name: self[name].table for name in self.modes}

    def export(self, which: Literal["all", "new"] = "all") -> dict[str, Rows]:
        """Return `Table.export` of each table."""
        return {name: table.export(which) for name, table in self.tables.items()}

    def restore(self, rows: Mapping[str, Rows]) -> None:
        """Call `Table.restore` on each table named."""
        for table, part in [(self[name].table, part) for name, part in rows.items()]:
            table.restore(part)

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """Return the rows of each feature in `batch`, which is a KeyedJaggedTensor or a dict.

        A value of the dict has one ID a sample, or is 2-D or nested with a bag a sample, or is a
        tuple of `EmbeddingBag`'s arguments: `(input, offsets)` or `(input, offsets, weights)`.
        """
        if not isinstance(batch, Mapping):
            if not hasattr(batch, "lengths"):
                raise TypeError(f"batch must be a dict or a KeyedJaggedTensor, got {type(batch)}")
            batch = from_keyed_jagged(batch)
        if unknown := [name for name in batch if name not in self.features]:
            raise ValueError(f"unknown features {unknown}; there are {list(self.features)}")

        # In the collection's order, which all ranks share.
        by_table: dict[str, dict[str, Feature]] = {}
        for name, table in self.features.items():
            if name in batch:
                by_table.setdefault(table, {})[name] = _feature(
                    name, batch[name], self.modes[table]
                )
        reads = [(self[t], self.modes[t], list(own.values())) for t, own in by_table.items()]

        results = {}
        for (table, own), rows in zip(by_table.items(), reads and read_tables(reads), strict=True):
            pooled = self.modes[table] is not None
            parts = [rows]
            if len(own) > 1:
                parts = rows.split([f.bags if pooled else f.keys.numel() for f in own.values()])
            for (name, feature), part in zip(own.items(), parts, strict=True):
                results[name] = part if pooled else part.view(*feature.keys.shape, part.shape[1])
        return {name: results[name] for name in batch}


def _feature(name: str, value: Any, mode: str | None) -> Feature:
    if isinstance(value, Feature):
        return value
    if isinstance(value, tuple):
        input, offsets, weights = (*value, None) if len(value) == 2 else value
        return as_bags(input, offsets, weights, True, name)
    if isinstance(value, Tensor) and not value.is_nested and (value.ndim == 1 or mode is None):
        return Feature(as_keys(value, name))
    return as_bags(value, None, None, True, name)
