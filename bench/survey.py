"""Times each operation in nanoseconds a key, changing one thing at a time from a plain case."""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import keyrow
from harness import race
from native import Library, NativeTable
from peers.worker import timed

Keys = NDArray[np.int64]
DIM, BAG, ROUNDS = 8, 16, 5
OPERATIONS = (
    "lookup",
    "miss",
    "counted lookup",
    "contains",
    "pool",
    "apply",
    "assign",
    "insert",
    "erase",
)


@dataclass(frozen=True)
class Case:
    rows: int = 10**6
    batch: int = 1 << 16
    pattern: str = "uniform"
    tensors: bool = False
    threads: int = 0
    options: dict[str, Any] = field(default_factory=dict)

    def keys(self, numbers: Keys) -> Keys:
        """Return the keys with these numbers. Those below `rows` are in the table."""
        if self.pattern in ("sequential", "strided"):
            return numbers << (32 if self.pattern == "strided" else 0)
        scrambled = numbers * -0x61C8864680B583EB
        return scrambled ^ (scrambled.view(np.uint64) >> 32).view(np.int64)

    def numbers(self, rng: np.random.Generator) -> Keys:
        if self.pattern == "skewed":
            return (self.rows ** rng.random(self.batch)).astype(np.int64) - 1
        if self.pattern == "all equal":
            return np.full(self.batch, rng.integers(self.rows))
        if self.pattern == "uniform":
            return rng.integers(self.rows, size=self.batch)
        return (rng.integers(self.rows) + np.arange(self.batch)) % self.rows

    @property
    def calls(self) -> int:
        return max(1, min(500, (1 << 18) // self.batch))


CASES = {
    "the plain case": Case(),
    **{f"batch {n:,}": Case(batch=n) for n in (1, 256, 1 << 22)},
    **{f"PyTorch, batch {n:,}": Case(batch=n, tensors=True) for n in (1, 256, 1 << 16, 1 << 22)},
    **{
        f"{name} keys": Case(pattern=name)
        for name in ("skewed", "sequential", "strided", "all equal")
    },
    "one thread": Case(threads=1),
    **{
        name: Case(options={"dtype": name, "state_dtype": name}) for name in ("float16", "bfloat16")
    },
    **{
        kind.__name__: Case(options={"optimizer": kind()})
        for kind in (keyrow.SGD, keyrow.Adagrad, keyrow.RowwiseAdagrad, keyrow.Ftrl)
    },
    **{
        f"full, {name}": Case(options={"max_rows": 10**6, "eviction": name})
        for name in ("lru", "lfu")
    },
    # With one number of state a row, the largest table takes 9 GB.
    **{
        f"10^{n} rows, row-wise": Case(10**n, options={"optimizer": keyrow.RowwiseAdagrad()})
        for n in (3, 5, 7, 8)
    },
}


def measure(case: Case) -> dict[str, float]:
    keyrow.set_num_threads(case.threads)
    rng = np.random.default_rng(0)
    options: dict[str, Any] = {"optimizer": keyrow.AdamW()} | case.options
    table = keyrow.Table(DIM, **options)
    for first in range(0, case.rows, 1 << 20):
        keys = case.keys(np.arange(first, min(first + (1 << 20), case.rows)))
        table.apply(keys, table.lookup(keys))
    assert len(table) == case.rows

    convert: Callable[[Any], Any] = torch.from_numpy if case.tensors else np.asarray
    rows = convert(rng.random((case.batch, DIM), dtype=np.float32))
    offsets = convert(np.append(np.arange(0, case.batch, BAG), case.batch))
    runs: dict[str, Callable[[Any], object]] = {
        "lookup": lambda keys: table.lookup(keys, insert=False) is None,
        "miss": lambda keys: table.lookup(keys, insert=False) is None,
        "counted lookup": lambda keys: table.lookup(keys) is None,
        "contains": table.contains,
        "pool": lambda keys: table.pool(keys, offsets) is None,
        "apply": lambda keys: table.apply(keys, rows),
        "assign": lambda keys: table.assign(keys, rows),
        "insert": lambda keys: table.lookup(keys) is None,
        "erase": table.erase,
    }

    def batches(absent: bool, turn: int) -> list[Any]:
        shifts = [absent * (1 + turn * case.calls + call) * case.rows for call in range(case.calls)]
        return [convert(case.keys(case.numbers(rng) + shift)) for shift in shifts]

    samples: dict[str, list[float]] = {name: [] for name in runs}
    for names in [(name,) for name in OPERATIONS[:-2]] + [OPERATIONS[-2:]]:  # What came is erased.
        for turn in range(ROUNDS + 1):
            drawn = batches(names[0] in ("miss", "insert"), turn)
            for name in names:
                samples[name].append(timed(runs[name], drawn))
    return {
        name: statistics.median(s[1:]) * 1e9 / (case.calls * case.batch)
        for name, s in samples.items()
    }


def measure_native(library: Library, case: Case) -> dict[str, float]:
    keyrow.set_num_threads(0)
    rng = np.random.default_rng(0)
    table = NativeTable(library, "keyrow C++", DIM, case.rows)
    keys = case.keys(np.arange(case.rows))
    table.call("update", keys, table.call("insert", keys, np.empty((case.rows, DIM), np.float32)))
    rows = rng.random((case.batch, DIM), dtype=np.float32)
    methods = {
        "lookup": "lookup",
        "counted lookup": "insert",
        "apply": "update",
        "assign": "assign",
    }

    def draw() -> Keys:
        return case.keys(np.stack([case.numbers(rng) for _ in range(case.calls)]))

    times = {
        name: race({name: table.in_batches(method, rows)}, draw, ROUNDS)[name]
        for name, method in methods.items()
    }
    return {name: own["median"] * 1e6 / (case.calls * case.batch) for name, own in times.items()}


def one_key() -> None:
    table, weight = keyrow.Table(64), torch.randn(1000, 64)
    table.lookup(np.arange(1000))
    contenders: dict[str, Callable[[Any], object]] = {
        "keyrow PyTorch": lambda keys: table.lookup(keys[0]) is None,
        "keyrow NumPy": lambda keys: table.lookup(keys[1]) is None,
        "functional.embedding": lambda keys: torch.nn.functional.embedding(keys[0], weight) is None,
    }
    times = race(contenders, lambda: (keys := torch.randint(1000, (1,)), keys.numpy()), 15, 2000)
    print(
        "\nOne key:", ", ".join(f"{name} {t['median'] * 1e3:.2f} µs" for name, t in times.items())
    )


def main(library: str, match: str) -> None:
    def show(name: str, times: dict[str, float]) -> None:
        cells = (
            f"{t:.{1 if t < 100 else 0}f}" if (t := times.get(op)) else "" for op in OPERATIONS
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    print(
        f"| survey, ns a key | {' | '.join(OPERATIONS)} |\n"
        + "| --- " * (1 + len(OPERATIONS))
        + "|"
    )
    for name, case in CASES.items():
        if match in name:
            show(name, measure(case))
    for batch in (1, 256, 1 << 16, 1 << 22):
        if match in (name := f"C++, batch {batch:,}"):
            show(name, measure_native(Library(library), Case(batch=batch)))
    one_key()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", required=True, help="the built libcontenders.so")
    parser.add_argument("--match", default="", help="only the cases whose name has this text")
    main(**vars(parser.parse_args()))
