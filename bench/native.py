"""The contenders written in C++, loaded into the process that times the Python ones."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

HASHED_PEERS = {"bucket baseline": "buckets", "Boost": "boost", "libcuckoo": "cuckoo"}
FACTORIES = {"keyrow C++": "keyrow", "floor": "floor", **HASHED_PEERS}


class Library:
    def __init__(self, path: str) -> None:
        self.functions = ctypes.CDLL(path)

    def has(self, name: str) -> bool:
        return hasattr(self.functions, f"make_{FACTORIES[name]}")

    def hashed(self) -> list[str]:
        """Return keyrow and the hashed peers that were built."""
        return [name for name in ("keyrow C++", *HASHED_PEERS) if self.has(name)]


class NativeTable:
    """A `bench::Contender`."""

    def __init__(self, library: Library, name: str, dim: int, rows: int) -> None:
        self._make(library, f"make_{FACTORIES[name]}", ctypes.c_size_t(dim), ctypes.c_size_t(rows))

    @classmethod
    def load(cls, library: Library, path: Path, cache_rows: int = 0, spill: Path = Path()) -> Self:
        """Load a checkpoint of keyrow's, with tiers if there are `cache_rows`."""
        arguments = bytes(path), ctypes.c_size_t(cache_rows), bytes(spill)
        return cls.__new__(cls)._make(library, "load_keyrow", *arguments)

    @classmethod
    def open(cls, library: Library, path: Path, delta: Path | None = None) -> Self:
        """Open a published file of keyrow's."""
        return cls.__new__(cls)._make(library, "open_keyrow", bytes(path), delta and bytes(delta))

    def _make(self, library: Library, factory: str, *arguments: object) -> Self:
        self._functions = library.functions
        make = self._functions[factory]
        make.restype = ctypes.c_void_p
        self._table = ctypes.c_void_p(make(*arguments))
        return self

    def __del__(self) -> None:
        self._functions.destroy(self._table)

    def call(
        self,
        method: str,
        keys: NDArray[Any],
        rows: NDArray[Any],
        offsets: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Run a method on the keys and on `rows`, which it reads or fills. Return `rows`."""
        self.in_batches(method, rows, offsets)(keys[None])
        return rows

    def in_batches(
        self, method: str, rows: NDArray[Any], offsets: NDArray[Any] | None = None
    ) -> Callable[[NDArray[Any]], object]:
        """Return a function that runs the method on each row of its keys, all from C++."""
        function = getattr(self._functions, method)
        bags = [] if offsets is None else [offsets.ctypes, ctypes.c_size_t(len(offsets) - 1)]
        size = ctypes.c_size_t
        return lambda keys: function(
            self._table, keys.ctypes, size(keys.shape[1]), rows.ctypes, *bags, size(len(keys))
        )
