"""The contenders written in C++, loaded into the process that times the Python ones."""

import ctypes
from collections.abc import Callable
from typing import Any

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
        self._functions = library.functions
        make = self._functions[f"make_{FACTORIES[name]}"]
        make.restype = ctypes.c_void_p
        self._table = ctypes.c_void_p(make(ctypes.c_size_t(dim), ctypes.c_size_t(rows)))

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
        arguments = [keys.ctypes, ctypes.c_size_t(len(keys)), rows.ctypes]
        if offsets is not None:
            arguments += [offsets.ctypes, ctypes.c_size_t(len(offsets) - 1)]
        getattr(self._functions, method)(self._table, *arguments)
        return rows

    def in_batches(self, method: str, rows: NDArray[Any]) -> Callable[[NDArray[Any]], object]:
        """Return a function that runs the method on each row of its keys, all from C++."""
        functions = self._functions
        return lambda keys: functions.in_batches(
            functions[method],
            self._table,
            keys.ctypes,
            *map(ctypes.c_size_t, keys.shape),
            rows.ctypes,
        )
