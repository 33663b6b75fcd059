"""Named trees of tensors in torch.distributed.checkpoint, read back with no shape known ahead.

A tree's tensors are entries under their paths. Its other leaves, and its form, are one more entry.
"""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader

from keyrow._torch import pytree

_ENTRY = "keyrow entry "  # In place of a tensor, before its entry's name.


def write(folder: Path, trees: dict[str, Any], group: Any, alone: bool) -> None:
    """Write each rank's trees. Of those that ranks give under one name, one copy is kept."""
    entries: dict[str, Tensor] = {}

    def set_aside(tree: str, path: Any, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = torch.from_numpy(leaf.view(np.int64) if leaf.dtype == np.uint64 else leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        if leaf.numel() == 0:
            return leaf.clone()
        entries[name := tree + pytree.keystr(path)] = leaf
        return _ENTRY + name

    for name, tree in trees.items():
        form = pytree.tree_map_with_path(lambda *leaf, name=name: set_aside(name, *leaf), tree)
        torch.save(form, stream := io.BytesIO())
        entries[name] = torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)
    with _plain_errors():
        state_dict_saver.save(entries, checkpoint_id=folder, process_group=group, no_dist=alone)
    # The files are synced, but not yet the folders that name them.
    for path in (folder, folder.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Reader:
    """Reads trees one at a time, with no help from other ranks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._about: dict[str, Any] = FileSystemReader(folder).read_metadata().state_dict_metadata

    @staticmethod
    def is_whole(folder: Path) -> bool:
        return (folder / ".metadata").exists()  # It takes this name last.

    def read(self, tree: str, numpy: bool = False) -> Any:
        form = torch.load(io.BytesIO(self._entries([tree])[tree].numpy().data), weights_only=True)
        entries = self._entries([name for name in map(_entry_at, pytree.tree_leaves(form)) if name])

        def fill(leaf: Any) -> Any:
            leaf = entries.get(_entry_at(leaf), leaf)
            return leaf.numpy() if numpy and isinstance(leaf, Tensor) else leaf

        return pytree.tree_map(fill, form)

    def _entries(self, names: list[str]) -> dict[str, Tensor]:
        entries = {
            name: torch.empty(
                self._about[name].size, dtype=self._about[name].properties.dtype, device="cpu"
            )
            for name in names
        }
        with _plain_errors():
            state_dict_loader.load(entries, checkpoint_id=self._folder, no_dist=True)
        return entries


def _entry_at(leaf: object) -> str:
    return leaf.removeprefix(_ENTRY) if isinstance(leaf, str) and leaf.startswith(_ENTRY) else ""


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raise a rank's own error, since `except Exception` would miss a CheckpointException."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        try:
            yield
        except CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from error
