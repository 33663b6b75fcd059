"""The side of a peer that runs in its own environment, which has NumPy and not keyrow."""

import importlib
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any


def timed(run: Callable[[Any], object], batches: Sequence[Any]) -> float:
    """Return the seconds for all batches, without those of freeing their results."""
    start = time.perf_counter()
    results = [run(batch) for batch in batches]
    seconds = time.perf_counter() - start
    del results
    return seconds


def serve(connection: Connection) -> None:
    """Build a contender, which has `prepare`, `run` and `lookup`, and answer calls to it."""
    module, name, arguments = connection.recv()
    contender = getattr(importlib.import_module(module), name)(*arguments)
    while True:
        method, argument = connection.recv()
        if method == "lookup":
            connection.send(contender.lookup(argument))
        elif method == "run":
            result = contender.run(contender.prepare(argument))
            connection.send(None if result is None else result.numpy())
        else:
            connection.send(timed(contender.run, [contender.prepare(batch) for batch in argument]))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
