"""Times a step on each number of threads: on known keys, on new ones, and while evicting."""

import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import keyrow
from harness import race

TABLES, ROWS, BAGS, BAG, DIM = 26, 1 << 17, 8192, 8, 64
THREADS = [1 << n for n in range(len(os.sched_getaffinity(0)).bit_length())]


def known_keys() -> Tensor:
    return (ROWS ** torch.rand(TABLES, BAGS, BAG)).long()


def new_keys() -> Tensor:
    return torch.randint(2**62, (TABLES, BAGS // 8, BAG))


def measure(draw: Callable[[], Tensor], max_rows: int | None) -> list[float]:
    names = list(map(str, range(TABLES)))
    model = keyrow.nn.EmbeddingCollection(dict.fromkeys(names, DIM), concat=True, max_rows=max_rows)
    optimizer = keyrow.optim.RowwiseAdagrad(model.parameters())
    for table in model.tables.values():
        table.lookup(torch.arange(ROWS))
    grad = torch.rand(draw().shape[1], TABLES * DIM)

    def step(threads: int, batch: Tensor) -> None:
        torch.set_num_threads(threads)
        model(dict(zip(names, batch, strict=True))).backward(grad)
        optimizer.step()
        optimizer.zero_grad()

    # A race each, or the keys would be new to only the first contender.
    return [race({"step": partial(step, n)}, draw, 7, 3)["step"]["median"] for n in THREADS]


if __name__ == "__main__":
    print(f"| step on threads, ms | {' | '.join(map(str, THREADS))} | speed-up |")
    print("| --- " * (len(THREADS) + 2) + "|")
    for name, draw, max_rows in (
        ("known keys", known_keys, None),
        ("new keys", new_keys, None),
        ("new keys, evicting", new_keys, ROWS),
    ):
        times = measure(draw, max_rows)
        cells = " | ".join(f"{ms:.3g}" for ms in times)
        print(f"| {name} | {cells} | {times[0] / times[-1]:.1f} |", flush=True)
