"""Times contenders side by side."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from native import Library
from peers import Peer
from peers.worker import timed


@dataclass(frozen=True)
class Setting:
    library: Library
    dim: int
    rows: int
    rounds: int
    rng: np.random.Generator

    def keys(self, count: int) -> NDArray[np.int64]:
        return self.rng.integers(-(2**63), 2**63, count, dtype=np.int64)

    def floats(self, count: int) -> NDArray[np.float32]:
        return self.rng.standard_normal((count, self.dim), dtype=np.float32)


@dataclass(frozen=True)
class Batch:
    """Keys, and for a static peer their ready-made row numbers."""

    keys: NDArray[np.int64]
    rows: NDArray[np.int64]

    @property
    def key_tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.keys)

    @property
    def row_tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.rows)


Contenders = Mapping[str, Callable[[Any], object]]
Timings = dict[str, dict[str, float]]


def race(contenders: Contenders, draw: Callable[[], Any], rounds: int, calls: int = 1) -> Timings:
    """Return each contender's median and quartiles, in milliseconds a call.

    Each round draws `calls` fresh batches and runs each contender on them, in a rotating order.
    The first round is a warm-up.
    """
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    gc.collect()
    for turn in range(rounds + 1):
        batches = [draw() for _ in range(calls)]
        for name in np.roll(names, turn).tolist():
            run = contenders[name]
            seconds = run.seconds(batches) if isinstance(run, Peer) else timed(run, batches)
            samples[name].append(seconds * 1e3 / calls)
    return {
        name: dict(
            zip(("q1", "median", "q3"), np.percentile(ms[1:], (25, 50, 75)).tolist(), strict=True)
        )
        for name, ms in samples.items()
    }


def check(name: str, actual: Any, expected: Any, tolerance: float = 1e-5) -> None:
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance, err_msg=name)
