"""Reads the checkpoints of release 0.1.0, which torch.distributed.checkpoint wrote.

They hold named trees. A tree's tensors are entries under their paths, and its other leaves and its
form are one more entry. The index is a pickle, and each entry the bytes of `torch.save`.
"""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from keyrow._folder import FORMAT_1_INDEX, overlapping
from keyrow._options import Options
from keyrow._table import Table
from keyrow._torch import FORMAT_1_NAMES, pytree
from keyrow.nn._shard import Shard

_ENTRY = "keyrow entry "  # In place of a tensor, before its entry's name.


class Format1:
    """One whole checkpoint, with the calls that `load` needs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._places = _read_index(path / FORMAT_1_INDEX)
        self.dense = self._tree("common")
        if self.dense["version"] != 1:
            raise ValueError(f"{path} has a format that no release of keyrow wrote")
        self.tables = [{"names": [name], "dim": dim} for name, dim in self.dense["tables"].items()]

    def share(self, number: int, options: Options, rank: int, ranks: int) -> tuple[Table, int]:
        """Return a rank's share of a table, and the rows that it had before any eviction."""
        name, dim = self.tables[number]["names"][0], self.tables[number]["dim"]
        pieces = [
            Shard(rank, ranks).select(
                pytree.tree_map_only(Tensor, Tensor.numpy, self._tree(f"table.{name}.rank{saved}"))
            )
            for saved in overlapping(rank, ranks, self.dense["ranks"])
        ]
        entries: dict[str, Any] = {
            key: np.concatenate([piece[key] for piece in pieces])
            if isinstance(value, np.ndarray)
            else value
            for key, value in pieces[0].items()
        }
        entries["clock"] = max(piece["clock"] for piece in pieces)
        del pieces
        table = Table(dim, **vars(options))
        table._take(entries, Options.from_native(entries["options"]), evict=True)
        return table, len(entries["keys"])

    def _tree(self, name: str) -> Any:
        def fill(leaf: str) -> Any:
            return self._entry(leaf.removeprefix(_ENTRY)) if leaf.startswith(_ENTRY) else leaf

        return pytree.tree_map_only(str, fill, _load(self._entry(name).numpy().data))

    def _entry(self, name: str) -> Any:
        file, offset, length = self._places[name]
        with (self.path / file).open("rb") as stream:
            stream.seek(offset)
            try:
                return _load(stream.read(length))
            except Exception as error:
                raise ValueError(f"{self.path / file} is damaged: {error}") from error


def _load(data: Any) -> Any:
    return torch.load(io.BytesIO(data), "cpu", weights_only=True)


class _Record:
    """Stands for each class and function that an index names, so that none of them runs."""

    def __init__(self, *arguments: object) -> None:
        self.fields: Any = None

    def __setstate__(self, fields: object) -> None:
        self.fields = fields


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Record]:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not is_dtype and f"{module}.{name}" not in FORMAT_1_NAMES:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return _Record


def _read_index(file: Path) -> dict[str, tuple[str, int, int]]:
    """Return each entry's file, offset and length."""
    with file.open("rb") as stream:
        try:
            places = _Unpickler(stream).load().fields["storage_data"]
            return {
                entry.fields["fqn"]: (
                    Path(place.fields["relative_path"]).name,
                    place.fields["offset"],
                    place.fields["length"],
                )
                for entry, place in places.items()
            }
        except Exception as error:
            raise ValueError(f"{file} is damaged, or is not keyrow's index: {error}") from error
