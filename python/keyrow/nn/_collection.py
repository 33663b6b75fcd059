"""Many features and their tables, served in one native call."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from keyrow import _core, _torch
from keyrow._arguments import as_count
from keyrow._rows import Rows
from keyrow._table import Table
from keyrow._text import hash_strings
from keyrow.nn._features import Feature, as_feature, check_weighted, from_keyed_jagged, from_stacked
from keyrow.nn._module import TableModule
from keyrow.nn._reading import read_tables


class EmbeddingCollection(torch.nn.Module):
    """Gives each feature of a batch one row a sample, from tables of any dims.

    Args:
        tables: Each table's name, which is also a feature. Its value is the dim, or a dict with
            "dim" and that table's own `mode` and options.
        features: Further features, each with the name of the table that it shares.
        mode: How a sample's IDs are pooled: "sum", "mean" or "max". With None, each ID gets a row.
        concat: Whether the result is one tensor, with the features side by side, and not a dict.
        options: Those of `keyrow.Table`, for each table. One `seed` gives each table another.
    """

    concat = False

    def __init__(
        self,
        tables: Mapping[str, int | Mapping[str, Any]],
        features: Mapping[str, str] | None = None,
        *,
        mode: Literal["sum", "mean", "max"] | None = "sum",
        concat: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.concat = bool(concat)
        self.embeddings = torch.nn.Module()
        self.modes: dict[str, str | None] = {}
        seed = options.pop("seed", None)
        for name, given in tables.items():
            if not isinstance(name, str) or not name or "." in name:
                raise ValueError(f'a table\'s name must be text with no ".", got {name!r}')
            own: dict[str, Any] = options | (
                dict(given) if isinstance(given, Mapping) else {"dim": given}
            )
            if seed is not None:
                own.setdefault("seed", (as_count(seed, "seed") + int(hash_strings(name))) % 2**64)
            self.modes[name] = own.pop("mode", mode)
            if self.modes[name] is not None:
                _core.validate_mode(self.modes[name])
            # add_module would refuse a name such as "type".
            _torch.children(self.embeddings)[name] = TableModule(own.pop("dim", None), (), own)
        self.features = {name: name for name in tables} | dict(features or {})
        for feature, table in self.features.items():
            if table not in tables:
                raise ValueError(f"feature {feature!r} names {table!r}, not one of {list(tables)}")

    def __getitem__(self, table: str) -> TableModule:
        """Return the module that holds this table and its handle, to freeze it or to group it."""
        module: TableModule = _torch.children(self.embeddings)[table]
        return module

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

    def forward(self, batch: Any) -> Any:
        """Return the rows of each feature in `batch`: a dict, or with `concat` one tensor.

        The batch is a KeyedJaggedTensor, one tensor whose second axis is the features, or a dict. A
        value of the dict has one ID a sample, or is 2-D or nested with a bag a sample, or is a
        tuple of `EmbeddingBag`'s arguments: `(input, offsets)` or `(input, offsets, weights)`.
        """
        given = self._split(batch)
        children = _torch.children(self.embeddings)
        names, modules, modes, features = [], [], [], []
        for name, table in self.features.items():  # This order is the same on all ranks.
            if name in given:
                names.append(name)
                modules.append(children[table])
                modes.append(self.modes[table])
                features.append(given[name])
        if not names and self.concat:
            raise ValueError(f"batch has none of the features {list(self.features)}")
        rows = read_tables(modules, modes, features, self.concat) if names else []
        if self.concat:
            return rows[0]
        return dict.fromkeys(given) | dict(zip(names, rows, strict=True))

    def prefetch(self, batch: Any) -> None:
        """Start to fetch the rows for a later call with `batch`, in the tables that have tiers."""
        wanted: dict[Table, list[Tensor]] = {}
        for name, (keys, *_) in self._split(batch).items():
            wanted.setdefault(self[self.features[name]].table, []).append(keys.flatten())
        for table, parts in wanted.items():
            table.prefetch(parts[0] if len(parts) == 1 else torch.cat(parts))

    def _split(self, batch: Any) -> dict[str, Feature]:
        tables, modes = self.features, self.modes
        if isinstance(batch, Tensor):
            return from_stacked(batch, list(tables))
        if isinstance(batch, Mapping):
            if unknown := [name for name in batch if name not in tables]:
                raise ValueError(f"unknown features {unknown}; there are {list(tables)}")
            return {name: as_feature(ids, modes[tables[name]], name) for name, ids in batch.items()}
        if not hasattr(batch, "lengths"):
            raise TypeError(
                f"batch must be a dict, a tensor or a KeyedJaggedTensor, got {type(batch)}"
            )
        features = from_keyed_jagged(batch, tables)
        for name, (keys, _, weights, _) in features.items():
            if weights is not None:
                check_weighted(modes[tables[name]])
            if modes[tables[name]] is None:
                features[name] = (keys, None, None, True)
        return features
