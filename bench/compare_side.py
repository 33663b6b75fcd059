"""One side of compare.py: it runs a checkout's workloads without peers, a round at a request."""

import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import keyrow

# The plain write and read show how steady the disk is.
TIMED = ("keyrow", "plain")


def race_on_request(
    connection: Connection,
    contenders: Mapping[str, Callable[[Any], object]],
    draw: Callable[[], Any],
    rounds: int,
    calls: int = 1,
) -> None:
    """Take the place of `harness.race`."""
    timed = importlib.import_module("harness").timed
    names = [name for name in contenders if name.startswith(TIMED)]
    gc.collect()
    connection.send(names)
    while connection.recv() == "round":
        batches = [draw() for _ in range(calls)]
        names = [*names[1:], names[0]]
        connection.send({name: timed(contenders[name], batches) for name in names})


def serve(connection: Connection, bench: str, contenders: str) -> None:
    # The checkout may be an old one, so its modules are changed from outside.
    sys.path.insert(0, bench)
    patch("peers.is_installed", return_value=False).start()
    patch("native.Library.hashed", return_value=["keyrow C++"]).start()
    patch("harness.race", partial(race_on_request, connection)).start()
    run = importlib.import_module("run")
    library = run.Library(contenders)
    connection.send((Path(keyrow.__file__).parent, list(run.WORKLOADS)))
    while True:
        workload, dim, rows = connection.recv()
        run.WORKLOADS[workload](run.Setting(library, dim, rows, 0, np.random.default_rng(dim)))
        gc.collect()
        connection.send("freed")


if __name__ == "__main__":
    with suppress(EOFError):
        serve(Connection(int(sys.argv[1])), *sys.argv[2:])
