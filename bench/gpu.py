"""Times tables on a GPU: DynamicEmb's published workload, and the update beside a plain copy."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import keyrow
from harness import Contenders, check, race

TABLES, ROWS, KEYS, DIM, ALPHA = 10, 1_600_000, 104_857, 128, 1.05
CALLS = 10


def medians(contenders: Contenders, draw: Callable[[], Any], device: str) -> dict[str, float]:
    """Return milliseconds a call. A round queues several, as training does, and then waits."""

    def wait() -> None:
        torch.get_device_module(device).synchronize()

    def in_a_row(run: Callable[[Any], object]) -> Callable[[list[Any]], None]:
        def all_batches(batches: list[Any]) -> None:
            for batch in batches:
                run(batch)
            wait()

        return all_batches

    def batches() -> list[Any]:
        drawn = [draw() for _ in range(CALLS)]
        wait()
        return drawn

    timings = race({name: in_a_row(run) for name, run in contenders.items()}, batches, rounds=7)
    return {name: times["median"] / CALLS for name, times in timings.items()}


def random_keys(device: str, *shape: int) -> Tensor:
    return torch.randint(-(2**63), 2**63 - 1, shape, device=device)


def published_workload(device: str, shrink: int) -> None:
    rows, count = ROWS // shrink, KEYS // shrink
    keys = dict(zip(map(str, range(TABLES)), random_keys(device, TABLES, rows), strict=True))
    model = keyrow.nn.EmbeddingCollection(dict.fromkeys(keys, DIM), mode=None, device=device)
    optimizer = keyrow.optim.AdamW(model.parameters(), weight_decay=0)
    with torch.no_grad():
        model(keys)
    grads = [torch.rand(count, DIM, device=device) + 0.1 for _ in keys]

    def draw() -> dict[str, Tensor]:
        power = 1 - ALPHA  # The inverse of the power law's distribution function.
        ranks = (
            1 + torch.rand(TABLES, count, dtype=torch.float64, device=device) * (rows**power - 1)
        ) ** (1 / power)
        return {
            name: own[at] for (name, own), at in zip(keys.items(), ranks.long() - 1, strict=True)
        }

    def step(batch: dict[str, Tensor]) -> None:
        torch.autograd.backward(list(model(batch).values()), grads)
        optimizer.step()
        optimizer.zero_grad()

    lookup = torch.no_grad()(model)
    batch = draw()
    expected = lookup(batch)["0"].cpu().numpy() - 1e-3
    step(batch)
    check("step", lookup(batch)["0"].cpu(), expected)
    times = medians({"step": step, "lookup": lookup}, draw, device)
    for name, ms in times.items():
        print(f"A {name} of {TABLES * count:,} keys in {TABLES} tables takes {ms:.2f} ms")


def update(device: str, rows: int, dim: int) -> None:
    keys, grads = random_keys(device, rows), torch.rand(rows, dim, device=device) + 0.1
    table = keyrow.Table(dim, device=device, optimizer=keyrow.AdamW(), init=keyrow.Constant(0))
    table.lookup(keys)
    table.apply(keys, grads)
    check("update", table.lookup(keys[:100]).cpu(), -1e-3)
    weight = torch.nn.Parameter(torch.zeros(rows, dim, device=device))
    sparse_adam = torch.optim.SparseAdam([weight])
    # The update reads four arrays and writes three.
    source, target = torch.zeros(2, 7 * rows * dim // 2, device=device)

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
        "copy": lambda _: target.copy_(source),
        "SparseAdam": theirs,
    }
    ours, copy, peer = medians(contenders, draw, device).values()
    print(f"| {dim} | {ours:.3f} | {copy / ours:.0%} | {peer / ours:.1f}x |")


def main(device: str, shrink: int) -> None:
    published_workload(device, shrink)
    print("\n| dim | update, ms | of copy bandwidth | against SparseAdam |\n" + "| --- " * 4 + "|")
    for dim in (8, 16, 64, 128, 256):
        update(device, (1 << 20) // shrink, dim)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides all sizes, for a quick try")
    main(**vars(parser.parse_args()))
