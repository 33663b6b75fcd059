"""Peers that need a framework of their own. Each runs in another process, and times itself."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

SETTLE = 0.05  # Seconds for one side's spinning threads to go to sleep before the other runs.
SETTINGS = {
    # If both of its threads land on one core, each parallel region stalls for a time slice.
    "fbgemm": {"OMP_PROC_BIND": "true"},
    "torchrec": {"OMP_PROC_BIND": "true"},
    "tfra": {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_USE_LEGACY_KERAS": "1"},
}


def is_installed(environment: str) -> bool:
    return Path("build/peers", environment, "ready").exists()


class Peer:
    """The class `name` of `{environment}_peer.py`. `ids` picks what it needs from a batch."""

    def __init__(
        self, environment: str, name: str, ids: Callable[[Any], Any], *arguments: Any
    ) -> None:
        self._ids = ids
        self._connection, theirs = Pipe()
        self._process = subprocess.Popen(
            [
                f"build/peers/{environment}/bin/python",
                str(Path(__file__).with_name("worker.py")),
                str(theirs.fileno()),
            ],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
            env=os.environ | SETTINGS[environment],
        )
        theirs.close()
        self._connection.send((f"{environment}_peer", name, arguments))

    def __del__(self) -> None:
        self._process.terminate()
        self._process.wait()

    def __call__(self, batch: Any) -> Any:
        return self._ask("run", self._ids(batch))

    def lookup(self, batch: Any) -> Any:
        return self._ask("lookup", self._ids(batch))

    def seconds(self, batches: Sequence[Any]) -> float:
        time.sleep(SETTLE)
        seconds: float = self._ask("time", [self._ids(batch) for batch in batches])
        time.sleep(SETTLE)
        return seconds

    def _ask(self, method: str, argument: Any) -> Any:
        self._connection.send((method, argument))
        return self._connection.recv()
