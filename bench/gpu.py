"""Times tables on a GPU, beside a static table in PyTorch and a plain copy."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import keyrow
from harness import Contenders, check, race

CALLS = 10


@dataclass(frozen=True)
class Bench:
    device: str
    shrink: int
    profiles: bool

    def wait(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def keys(self, *shape: int) -> Tensor:
        return torch.randint(-(2**63), 2**63 - 1, shape, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float64, device=self.device)

    def copier(self, floats: int) -> Callable[[Any], object]:
        """Return a copy that reads and writes so many floats in all."""
        source, target = torch.rand(2, floats // 2, device=self.device)
        return lambda _: target.copy_(source)

    def medians(self, contenders: Contenders, draw: Callable[[], Any]) -> list[float]:
        """Return milliseconds a call. A round queues several, as training does, and then waits."""

        def in_a_row(run: Callable[[Any], object]) -> Callable[[list[Any]], None]:
            def all_batches(batches: list[Any]) -> None:
                for batch in batches:
                    run(batch)
                self.wait()

            return all_batches

        def batches() -> list[Any]:
            drawn = [draw() for _ in range(CALLS)]
            self.wait()
            return drawn

        timings = race({name: in_a_row(run) for name, run in contenders.items()}, batches, rounds=7)
        if self.profiles:
            self.print_kernels(contenders["keyrow"], batches)
        return [times["median"] / CALLS for times in timings.values()]

    def print_kernels(self, run: Callable[[Any], object], batches: Callable[[], list[Any]]) -> None:
        drawn, start = batches(), time.perf_counter()
        for batch in drawn:
            run(batch)
        print(f"{(time.perf_counter() - start) * 1e6 / CALLS:9.1f} µs on the host")
        drawn = batches()
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for batch in drawn:
                run(batch)
            self.wait()
        for event in profiler.key_averages():
            if micros := event.device_time_total / CALLS:
                name = event.key.replace("keyrow::", "").replace("cuda::", "").split("(")[0]
                print(f"{micros:9.1f} µs {event.count / CALLS:4.1f} times  {name[:80]}")


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")


def row(name: object, *figures: float) -> None:
    print(f"| {name} | {' | '.join(f'{figure:.3g}' for figure in figures)} |", flush=True)


class Tables:
    """A collection, and one static table that has all its rows, with ready-made row numbers."""

    def __init__(
        self, bench: Bench, tables: int, rows: int, dim: int, pools: bool, **options: Any
    ) -> None:
        self.keys, self.rows = bench.keys(tables, rows), rows
        self.ours = keyrow.nn.EmbeddingCollection(
            dict.fromkeys(map(str, range(tables)), dim),
            mode="sum" if pools else None,
            concat=pools,
            device=bench.device,
            **options,
        )
        values = torch.randn(tables, rows, dim, device=bench.device)
        for table, keys, own in zip(self.ours.tables.values(), self.keys, values, strict=True):
            table.assign(keys, own)
        self.row_of_rank = torch.randperm(rows, device=bench.device)
        self.theirs: torch.nn.Module = (
            torch.nn.EmbeddingBag.from_pretrained(
                values.flatten(0, 1), False, mode="sum", sparse=True
            )
            if pools
            else torch.nn.Embedding.from_pretrained(values.flatten(0, 1), False, sparse=True)
        )

    def batch(self, ranks: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Take ranks from 1, as [tables, keys] or [tables, bags, length]."""
        picked = self.row_of_rank[ranks.long() - 1]
        for table, rows in enumerate(picked):
            rows += table * self.rows
        keys = {str(table): own for table, own in enumerate(self.keys.flatten()[picked])}
        return keys, picked if picked.ndim == 2 else picked.transpose(0, 1).flatten(0, 1)

    def look_up(self, batch: Any) -> list[Tensor]:
        rows = self.ours(batch[0])
        return [rows] if self.ours.concat else list(rows.values())

    def trainers(self, grads: Tensor, batch: Any) -> Contenders:
        """Check a first step of Adam, which takes lr from each value that it touches."""
        ours = keyrow.optim.AdamW(self.ours.parameters(), weight_decay=0)
        theirs = torch.optim.SparseAdam(self.theirs.parameters())
        split = [grads.view(len(grads) // len(self.keys), -1)] if self.ours.concat else list(grads)

        def step(batch: Any) -> None:
            torch.autograd.backward(self.look_up(batch), split)
            ours.step()
            ours.zero_grad()

        def static_step(batch: Any) -> None:
            self.theirs(batch[1]).backward(grads)
            theirs.step()
            theirs.zero_grad()

        step(batch)
        static_step(batch)
        with torch.no_grad():
            found, expected = torch.stack(self.look_up(batch)), self.theirs(batch[1])
        check("step", (found.view_as(expected) - expected).abs().max().cpu(), 0, 1e-4)
        return {"keyrow": step, "static": static_step}


def power_law(bench: Bench, **options: Any) -> tuple[Tables, Callable[[], Any], Contenders]:
    """Return DynamicEmb's workload: its tables, a source of batches, and the steps."""
    tables, rows, count, dim = 10, 1_600_000 // bench.shrink, 104_857 // bench.shrink, 128
    work, power = Tables(bench, tables, rows, dim, pools=False, **options), 1 - 1.05

    def draw() -> Any:  # By the inverse of the power law's distribution function.
        return work.batch((1 + bench.uniform(tables, count) * (rows**power - 1)) ** (1 / power))

    grads = torch.rand(tables, count, dim, device=bench.device) + 0.1
    return work, draw, work.trainers(grads, draw())


def published(bench: Bench) -> None:
    """DynamicEmb's workload, with all rows on the GPU."""
    work, draw, trainers = power_law(bench)
    numbers, dim = draw()[1], work.ours.tables["0"].dim
    keys, distinct = numbers.numel(), len(numbers.unique())
    lookups = {"keyrow": work.look_up, "static": lambda batch: work.theirs(batch[1])}
    heading(f"{keys:,} keys, {distinct:,} distinct", "keyrow, ms", "static, ms", "copy, ms")
    # A lookup reads each distinct row and writes a row for each key. The rest of a step reads as
    # many gradients, and reads and writes each distinct row and its two moments.
    for name, runs, moved in (
        ("lookup", lookups, distinct + keys),
        ("step", trainers, 7 * distinct + 2 * keys),
    ):
        row(name, *bench.medians({**runs, "copy": bench.copier(moved * dim)}, draw))


def cached(bench: Bench) -> None:
    """Its step with the rows in main memory, behind a cache on the GPU."""

    def measure(cache_rows: int) -> list[float]:
        work, draw, trainers = power_law(bench, cache_rows=cache_rows)
        table = work.ours.tables["0"]
        for _ in range(50):  # The cache fills with the popular rows.
            trainers["keyrow"](draw())
        before = table.stats()
        ms = bench.medians({"keyrow": trainers["keyrow"]}, draw)[0]
        after = table.stats()
        return [100 * (after.cache_hits - before.cache_hits) / (after.hits - before.hits), ms]

    heading("cache_rows", "cache hits, %", "step, ms")
    for rows in (1_600_000, 160_000):
        row(f"{rows // bench.shrink:,}", *measure(rows // bench.shrink))


def many_tables(bench: Bench) -> None:
    def measure(tables: int, bags: int, bag: int) -> list[float]:
        rows, dim = (1 << 17) // bench.shrink, 64
        work = Tables(bench, tables, rows, dim, pools=True)

        def draw() -> Any:
            return work.batch(rows ** bench.uniform(tables, bags, bag))

        grads = torch.rand(bags * tables, dim, device=bench.device) + 0.1
        return bench.medians(work.trainers(grads, draw()), draw)

    heading("step at dim 64", "keyrow, ms", "static, ms")
    for tables, bags, bag in ((26, 2048, 1), (26, 2048, 8), (26, 16384, 8), (200, 2048, 4)):
        row(f"{tables} tables, {bags} bags of {bag}", *measure(tables, bags // bench.shrink, bag))


def captured(bench: Bench) -> None:
    """Steps of the workload above, replayed from a CUDA graph on each new batch."""

    def measure(bags: int, bag: int) -> list[float]:
        tables, rows, dim = 26, (1 << 17) // bench.shrink, 64
        work = Tables(bench, tables, rows, dim, pools=True)

        def draw() -> Any:
            keys, numbers = work.batch(rows ** bench.uniform(tables, bags, bag))
            return keys, numbers, torch.stack(list(keys.values()))

        first = draw()
        step = work.trainers(torch.rand(bags * tables, dim, device=bench.device) + 0.1, first)[
            "keyrow"
        ]
        place, graph = first[2].clone(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step((dict(zip(first[0], place, strict=True)),))

        def replay(batch: Any) -> None:
            place.copy_(batch[2])
            graph.replay()

        # A row and a gradient for each bag. Each distinct row moves seven times, as above.
        floats = (2 * bags * tables + 7 * len(first[1].unique())) * dim
        times = bench.medians({"keyrow": replay, "eager": step, "copy": bench.copier(floats)}, draw)
        check("steps", work.ours.tables["0"].step_count > 2 * 7 * CALLS, True)
        return times

    heading("26 tables of dim 64", "replayed, ms", "eager, ms", "copy, ms")
    for bags, bag in ((2048, 1), (2048, 8)):
        row(f"{bags} bags of {bag}", *measure(bags // bench.shrink, bag))


def eviction(bench: Bench) -> None:
    """Lookups of 2^16 new keys at dim 16, of which each evicts a row unless there is no limit."""

    def measure(rows: int, **options: Any) -> float:
        table = keyrow.Table(16, device=bench.device, capacity=rows + 300 * count, **options)
        for _ in range(rows // count):
            table.lookup(bench.keys(count))
        return bench.medians({"keyrow": table.lookup}, lambda: bench.keys(count))[0]

    count = (1 << 16) // bench.shrink
    heading("rows", "no limit, ms", "LRU, ms", "LFU, ms")
    for rows in (16 * count, 1024 * count):
        bounded = [measure(rows, max_rows=rows, eviction=rule) for rule in ("lru", "lfu")]
        row(f"{rows:,}", measure(rows), *bounded)


def rates(bench: Bench) -> None:
    """Calls of 2^20 keys on a table of 2^24, with rows read or written."""

    def measure(dim: int) -> list[float]:
        count = (1 << 20) // bench.shrink
        table = keyrow.Table(dim, device=bench.device, capacity=128 * count)
        held, values = bench.keys(16 * count), torch.rand(count, dim, device=bench.device)
        for keys in held.split(count):
            table.assign(keys, values)
        check("find", table.lookup(held[-count:], insert=False).cpu(), values.cpu().numpy())
        times = bench.medians(
            {"keyrow": lambda keys: table.lookup(keys, insert=False)},
            lambda: held[(bench.uniform(count) * len(held)).long()],
        ) + bench.medians(
            {"keyrow": lambda keys: table.assign(keys, values)}, lambda: bench.keys(count)
        )
        return [count / ms / 1e6 for ms in times]

    heading("dim", "find, billion keys/s", "insert, billion keys/s")
    for dim in (8, 64):
        row(dim, *measure(dim))


def update(bench: Bench) -> None:
    """AdamW on 2^20 distinct keys."""

    def measure(dim: int) -> list[float]:
        rows, device = (1 << 20) // bench.shrink, bench.device
        keys, grads = bench.keys(rows), torch.rand(rows, dim, device=device) + 0.1
        table = keyrow.Table(dim, device=device, optimizer=keyrow.AdamW(), init=keyrow.Constant(0))
        table.lookup(keys)
        table.apply(keys, grads)
        check("update", table.lookup(keys[:100]).cpu(), -1e-3)
        weight = torch.nn.Parameter(torch.zeros(rows, dim, device=device))
        sparse_adam = torch.optim.SparseAdam([weight])

        def draw() -> tuple[Tensor, Tensor]:
            order = torch.randperm(rows, device=device)
            return keys[order], order

        def theirs(batch: tuple[Tensor, Tensor]) -> None:
            weight.grad = torch.sparse_coo_tensor(
                batch[1][None], grads, weight.shape, check_invariants=False
            )
            sparse_adam.step()

        contenders: Contenders = {
            "keyrow": lambda batch: table.apply(batch[0], grads),
            "static": theirs,
            "copy": bench.copier(7 * rows * dim),  # The update reads four arrays and writes three.
        }
        return bench.medians(contenders, draw)

    heading("update at dim", "keyrow, ms", "static, ms", "copy, ms")
    for dim in (8, 16, 64, 128, 256):
        row(dim, *measure(dim))


def main() -> None:
    workloads = {
        run.__name__: run
        for run in (published, cached, many_tables, captured, eviction, rates, update)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(workloads)}")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides all sizes, for a quick try")
    parser.add_argument("--profile", action="store_true", help="lists keyrow's kernels")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(workloads):
        parser.error(f"there is no workload named {unknown.pop()}")
    for name in options.workloads or workloads:
        workloads[name](Bench(options.device, options.shrink, options.profile))
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
