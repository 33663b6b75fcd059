"""The tensors of a state dict, which are copies and not views of the table.

A dense parameter's entry is the parameter itself, so tools write to it and expect the model to
change. Here such a write is noted, and the table refuses its next use unless a load comes first.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from keyrow import _torch
from keyrow._table import OTHER_WAYS, Table


class Snapshot(Tensor):
    """An entry of a state dict, or a result computed from entries. It pickles as a plain tensor."""

    source: "weakref.ref[Table] | None" = None
    """The table that a write to this memory may have been meant for."""
    row_keys: Tensor | None = None
    """The key of each row, if there is a row for each key."""

    @classmethod
    def __torch_function__(
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        given = [x for x in _torch.pytree.tree_leaves((args, kwargs)) if isinstance(x, Snapshot)]
        with _torch.plain_tensors():
            if not getattr(func, "__name__", "").startswith(("cat", "concat", "vstack", "equal")):
                _check_rows_match(func, given)
            versions = list(map(_torch.version, given))
            result = func(*args, **(kwargs or {}))
            for snapshot, version in zip(given, versions, strict=True):
                if func == _SET_DATA or _torch.version(snapshot) != version:
                    snapshot._mark(edited=True)
            if type(result) in (list, tuple):
                return type(result)(_derived(each, given) for each in result)
            return _derived(result, given)

    def _mark(self, edited: bool) -> None:
        if self.source and (table := self.source()) is not None:
            table._edited = edited

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(plain(self))

    def __create_chunk_list__(self) -> None:
        """`torch.distributed.checkpoint` asks this of a tensor that it is about to load into."""
        raise RuntimeError(f"A keyrow table cannot be loaded in place. {OTHER_WAYS}")


_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
# Where each table is in the latest state dict that has it.
_prefixes: "weakref.WeakKeyDictionary[Table, list[str]]" = weakref.WeakKeyDictionary()


def snapshots(table: Table, arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the table's arrays as tensors, sorted by key so that those of two tables line up."""
    table._check_unedited()
    with torch.inference_mode(False):  # A tensor from that mode could not tell of a write.
        tensors = {name: _as_tensor(array) for name, array in arrays.items()}
        for first in {"keys", "waiting_keys"} & tensors.keys():
            order = torch.from_numpy(np.argsort(arrays[first]))
            for name, tensor in tensors.items():
                if tensor.ndim and name.startswith("waiting") == (first != "keys"):
                    _reorder(tensor, order)
        if "values" in tensors:
            tensors["values"] = tensors["values"].to(getattr(torch, table.dtype))
        entries: dict[str, Any] = {name: x.as_subclass(Snapshot) for name, x in tensors.items()}
    for name, entry in entries.items():
        entry.source = weakref.ref(table)
        entry.row_keys = tensors["keys"] if name in ("keys", "values", "state") else None
    return entries


def add_entries(
    state_dict: dict[str, Any], prefix: str, table: Table, entries: Mapping[str, Tensor]
) -> None:
    """Add a table's entries. Tied modules share them, so that an edit to one holds for all."""
    earlier = _prefixes.get(table, ())
    prefixes = [p for p in earlier if p != prefix and _is_of(state_dict.get(p + "keys"), table)]
    _prefixes[table] = [*prefixes, prefix]
    state_dict.update({p + name: x for p in _prefixes[table] for name, x in entries.items()})


def _is_of(entry: object, table: Table) -> bool:
    return isinstance(entry, Snapshot) and entry.source is not None and entry.source() is table


def loaded(table: Table, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return entries as plain tensors. Edits to them are now on their way to a table."""
    table._edited = False
    for entry in entries.values():
        if isinstance(entry, Snapshot):
            entry._mark(edited=False)
    result = {name: plain(x) if isinstance(x, Tensor) else x for name, x in entries.items()}
    if isinstance(keys := result.get("keys"), Tensor) and keys.is_floating_point():
        raise TypeError(f"keys must be integers, got {keys.dtype}. {OTHER_WAYS}")
    return result


def plain(tensor: Tensor) -> Tensor:
    with _torch.plain_tensors():
        return tensor.detach()


def _as_tensor(array: Any) -> Tensor:
    # Few of PyTorch's operations take uint64.
    array = np.asarray(array, np.uint64) if isinstance(array, int) else array
    tensor = torch.from_numpy(array.view(np.int64) if array.dtype == np.uint64 else array)
    # Empty arrays share an address, which torch.save takes for shared memory.
    return tensor if tensor.numel() else tensor.new_empty(tensor.shape)


def _reorder(tensor: Tensor, order: Tensor) -> None:
    for columns in tensor.chunk(8, -1) if tensor.ndim > 1 else [tensor]:  # To spare memory.
        columns.copy_(columns[order])


def _check_rows_match(func: Any, given: list[Snapshot]) -> None:
    keys = [snapshot.row_keys for snapshot in given if snapshot.row_keys is not None]
    if "foreach" in getattr(func, "__name__", "") and keys:
        raise RuntimeError(f"{func.__name__} cannot take a keyrow table's entries. {OTHER_WAYS}")
    if any(other is not keys[0] and not torch.equal(other, keys[0]) for other in keys):
        raise RuntimeError(f"These rows of a keyrow table belong to different keys. {OTHER_WAYS}")


def _derived(result: Any, given: list[Snapshot]) -> Any:
    """A view keeps its source, and a result of the same shape its keys."""
    if type(result) is not Tensor or result.layout is not torch.strided or result.is_meta:
        return result
    memory = result.untyped_storage().data_ptr()
    viewed = [x for x in given if memory and x.untyped_storage().data_ptr() == memory]
    alike = [x for x in given if x.row_keys is not None and x.shape == result.shape]
    alike = alike if result.is_floating_point() and len(given) == len(alike) else []
    if not (viewed or alike):
        return result
    snapshot = result.as_subclass(Snapshot)
    snapshot.source = viewed[0].source if viewed else None
    snapshot.row_keys = alike[0].row_keys if alike else None
    return snapshot
