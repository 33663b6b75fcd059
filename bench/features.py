"""Times each kind of table through each interface, and each feature of a PyTorch step.

The sizes are odd on purpose: no kernel was tuned to them.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import keyrow
from harness import check, race
from native import Library, NativeTable

BAG, ROUNDS = 5, 9


@dataclass(frozen=True)
class Size:
    rows: int
    dim: int
    keys: int
    calls: int

    def skewed(self, *shape: int) -> Any:
        ranks = (self.rows ** np.random.default_rng().random(shape)).astype(np.int64) - 1
        return self.keys_of(ranks)

    @staticmethod
    def keys_of(ranks: Any) -> Any:
        return ranks * -0x61C8864680B583EB


SIZES = {"small": Size(30_000, 24, 120, 200), "large": Size(1_500_000, 96, 300_000, 2)}


def kinds_of_table(
    size: Size, library: Library, folder: Path
) -> Iterator[tuple[str, keyrow.Table, NativeTable]]:
    """Yield the same rows in each kind of table, for Python and for C++."""
    source = keyrow.Table(size.dim, optimizer=keyrow.RowwiseAdagrad())
    keys = size.keys_of(np.random.default_rng().permutation(size.rows))
    source.apply(keys, source.lookup(keys))
    source.save(path := folder / "table")
    yield "plain", keyrow.Table.load(path), NativeTable.load(library, path)
    for name, rows in (("all cached", size.rows), ("a fifth cached", size.rows // 5)):
        tiered = keyrow.Table.load(path, cache_rows=rows, spill=folder)
        yield f"tiered, {name}", tiered, NativeTable.load(library, path, rows, folder)
    for dtype in ("float32", "bfloat16", "float8", "int4", "int8"):
        source.publish(path := folder / dtype, dtype)
        yield f"published, {dtype}", keyrow.Table.open(path), NativeTable.open(library, path)
    source.apply(changed := keys[: size.rows // 10], source.lookup(changed))
    source.publish_delta(delta := folder / "delta")
    replicas = keyrow.Table.open(path, delta), NativeTable.open(library, path, delta)
    yield "int8 after a delta", *replicas


def time_table(size: Size, table: keyrow.Table, native: NativeTable) -> list[float]:
    """Return nanoseconds a key for each operation and interface."""
    rows = np.full((size.keys, size.dim), 1e-3, np.float32)
    out, offsets = np.empty_like(rows), np.arange(0, size.keys + 1, BAG)
    # This also fills a cache, with the popular keys last.
    for keys in size.keys_of(np.arange(size.rows)[::-1]).reshape(-1, size.keys):
        same = native.call("lookup", keys, out) == table.lookup(keys, insert=False)
        check("C++", same.all(), True)

    def from_python(run: Callable[[Any], object], convert: Callable[[Any], Any]) -> Any:
        def all_batches(batches: Any) -> None:
            for batch in convert(batches):
                run(batch)

        return all_batches

    def three_ways(in_cpp: Any, run: Callable[..., object], *arrays: Any) -> list[float]:
        tensors = [torch.from_numpy(array) for array in arrays]
        contenders = {
            "C++": in_cpp,
            "NumPy": from_python(lambda keys: run(keys, *arrays), np.asarray),
            "PyTorch": from_python(lambda keys: run(keys, *tensors), torch.from_numpy),
        }
        draw = partial(size.skewed, size.calls, size.keys)
        # Each has its own batches, or the first would fill a tiered table's cache for the others.
        times = [race({name: run}, draw, ROUNDS)[name] for name, run in contenders.items()]
        return [own["median"] * 1e6 / (size.calls * size.keys) for own in times]

    times = three_ways(native.in_batches("lookup", out), partial(table.lookup, insert=False))
    times += three_ways(
        native.in_batches("pool", out, offsets), partial(table.pool, insert=False), offsets
    )
    if not table.read_only:
        times += three_ways(native.in_batches("update", rows), table.apply, rows)
    return times


def tables(library: Library) -> None:
    for title, size in SIZES.items():
        print(f"\n| {title}, ns a key from C++ / NumPy / PyTorch | lookup | pool | apply |")
        print("| --- " * 4 + "|")
        with tempfile.TemporaryDirectory(dir="build") as folder:
            for name, table, native in kinds_of_table(size, library, Path(folder)):
                times = [f"{t:.{1 if t < 100 else 0}f}" for t in time_table(size, table, native)]
                cells = (" / ".join(times[at : at + 3]) for at in (0, 3, 6))
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


class Model(torch.nn.Module):
    """Six features with their own tables, and a linear head."""

    FEATURES = 6

    def __init__(self, size: Size, concat: bool = True, **options: Any) -> None:
        super().__init__()
        dims = dict.fromkeys(map(str, range(self.FEATURES)), size.dim)
        self.rows = keyrow.nn.EmbeddingCollection(dims, concat=concat, **options)
        self.head = torch.nn.Linear(self.FEATURES * size.dim, 1)
        for table in self.rows.tables.values():
            ranks = np.random.default_rng().permutation(options.get("max_rows", size.rows))
            table.assign(size.keys_of(ranks), torch.randn(len(ranks), size.dim) / 100)

    def forward(self, batch: Any) -> Tensor:
        rows = self.rows(batch)
        if not self.rows.concat:
            rows = torch.cat(list(rows.values()), 1)
        loss: Tensor = self.head(rows).square().mean()
        return loss


@dataclass
class Jagged:
    """What keyrow asks of a KeyedJaggedTensor."""

    ids: Tensor

    def keys(self) -> list[str]:
        return list(map(str, range(len(self.ids))))

    def values(self) -> Tensor:
        return self.ids.flatten()

    def lengths(self) -> Tensor:
        return torch.full(self.ids.shape[:2], BAG).flatten()


def by_name(ids: Tensor) -> dict[str, Tensor]:
    return {str(number): own for number, own in enumerate(ids)}


def weighted(ids: Tensor) -> dict[str, tuple[Tensor, ...]]:
    offsets, weights = torch.arange(ids.shape[1]) * BAG, torch.ones(ids[0].numel())
    return {name: (own.flatten(), offsets, weights) for name, own in by_name(ids).items()}


def trainer(
    model: torch.nn.Module,
    form: Callable[[Tensor], Any] = by_name,
    wrap: Callable[[Any], Any] = lambda model: model,
    passes: int = 1,
    clips: bool = False,
    scales: bool = False,
) -> Callable[[Tensor], None]:
    run = wrap(model)
    optimizer = keyrow.optim.Adagrad(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=scales)

    def step(ids: Tensor) -> None:
        for part in ids.chunk(passes, 1):
            torch.autograd.backward(scaler.scale(run(form(part))))
        if clips:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


def steps(size: Size) -> dict[str, float]:
    """Return each feature's step over the plain one, and the milliseconds of that."""
    size = Size(size.rows // Model.FEATURES, size.dim, size.keys, size.calls)
    model = partial(Model, size)
    plain = model()
    same = partial(copy.deepcopy, plain)
    features: dict[str, Callable[[], Callable[[Tensor], None]]] = {
        "a dict of results": lambda: trainer(model(concat=False)),
        "one tensor of IDs": lambda: trainer(same(), lambda ids: ids.transpose(0, 1)),
        "a KeyedJaggedTensor": lambda: trainer(same(), Jagged),
        "weights": lambda: trainer(same(), weighted),
        "mean": lambda: trainer(model(mode="mean")),
        "max": lambda: trainer(model(mode="max")),
        "bfloat16 rows": lambda: trainer(model(dtype="bfloat16")),
        "admission and eviction": lambda: trainer(model(admit_after=2, max_rows=size.rows // 2)),
        "two passes a step": lambda: trainer(same(), passes=2),
        "clipping": lambda: trainer(same(), clips=True),
        "GradScaler": lambda: trainer(same(), scales=True),
        "activation checkpointing": lambda: trainer(
            same(), wrap=lambda model: partial(checkpoint, model, use_reentrant=False)
        ),
        "torch.compile": lambda: trainer(same(), wrap=torch.compile),
        "sharded over one rank": lambda: trainer(keyrow.distributed.parallelize(same())),
    }

    def draw() -> Tensor:
        return torch.from_numpy(
            size.skewed(Model.FEATURES, size.keys // Model.FEATURES // BAG, BAG)
        )

    baseline, found = trainer(plain), {}
    for name, make in features.items():
        times = race({"plain": baseline, name: make()}, draw, ROUNDS, size.calls)
        found["the plain step, ms"] = times["plain"]["median"]
        found[name] = times[name]["median"] / times["plain"]["median"]
    return found


def training() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    columns = [steps(size) for size in SIZES.values()]
    dist.destroy_process_group()
    print(f"\n| a step, over the plain one | {' | '.join(SIZES)} |\n| --- | --- | --- |")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", required=True, help="the built libcontenders.so")
    parser.add_argument("--only", choices=["tables", "training"])
    options = parser.parse_args()
    if options.only != "training":
        tables(Library(options.library))
    if options.only != "tables":
        training()
