"""Whole training steps through PyTorch: forward, backward, optimizer step and zero_grad."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import keyrow
from harness import Setting, Timings, check, race

Batch = tuple[Tensor, Tensor]  # Keys, and their row numbers.
Features = tuple[dict[str, Tensor], list[Tensor]]  # The same, for each feature.


def step(setting: Setting, bags: int, bag: int, calls: int) -> Timings:
    keys = setting.keys(setting.rows)
    values = setting.floats(setting.rows)
    # A key's rank in popularity has nothing to do with its place in either table.
    row_of_rank = setting.rng.permutation(setting.rows)
    offsets = torch.arange(bags) * bag
    grad = torch.from_numpy(setting.floats(bags)).abs() + 0.1

    ours = keyrow.nn.EmbeddingBag(setting.dim, mode="sum")
    ours.table.assign(keys, values)
    theirs = torch.nn.EmbeddingBag.from_pretrained(
        torch.from_numpy(values), freeze=False, mode="sum", sparse=True
    )

    def trainer(
        module: torch.nn.Module, optimizer: torch.optim.Optimizer, ids: int
    ) -> Callable[[Batch], None]:
        def train(batch: Batch) -> None:
            module(batch[ids], offsets).backward(grad)
            optimizer.step()
            optimizer.zero_grad()

        return train

    def draw() -> Batch:
        ranks = (setting.rows ** setting.rng.random(bags * bag)).astype(np.int64)
        rows = row_of_rank[ranks - 1]
        return torch.from_numpy(keys[rows]), torch.from_numpy(rows)

    contenders = {
        "keyrow PyTorch": trainer(ours, keyrow.optim.AdamW(ours.parameters()), ids=0),
        "SparseAdam": trainer(theirs, torch.optim.SparseAdam(theirs.parameters()), ids=1),
    }

    # The gradient is positive, so a first step takes lr from each value that it touches.
    batch = draw()
    expected = values[batch[1].numpy()] - 1e-3
    for train in contenders.values():
        train(batch)
    check("keyrow", ours.table.lookup(batch[0]), expected, tolerance=1e-4)
    check("SparseAdam", values[batch[1].numpy()], expected, tolerance=1e-4)
    return race(contenders, draw, setting.rounds, calls)


def collection(setting: Setting, features: int, samples: int, calls: int) -> Timings:
    """One skewed key a sample for each feature, with the results side by side as a model takes them."""
    rows = setting.rows // 16
    keys = {f"f{n}": setting.keys(rows) for n in range(features)}
    values = setting.floats(rows)
    grad = torch.rand(samples, features * setting.dim) + 0.1

    ours = keyrow.nn.EmbeddingCollection(dict.fromkeys(keys, setting.dim))
    for name, table in ours.tables.items():
        table.assign(keys[name], values)
    theirs = torch.nn.ModuleList(
        torch.nn.EmbeddingBag.from_pretrained(torch.tensor(values), False, mode="sum", sparse=True)
        for _ in keys
    )
    offsets = torch.arange(samples)

    def trainer(
        forward: Callable[[Features], list[Tensor]], optimizer: torch.optim.Optimizer
    ) -> Callable[[Features], None]:
        def train(batch: Features) -> None:
            torch.cat(forward(batch), 1).backward(grad)
            optimizer.step()
            optimizer.zero_grad()

        return train

    def draw() -> Features:
        picked = (rows ** setting.rng.random((features, samples))).astype(np.int64) - 1
        pairs = zip(keys.items(), picked, strict=True)
        return {name: torch.tensor(own[at]) for (name, own), at in pairs}, list(
            torch.tensor(picked)
        )

    contenders = {
        "keyrow PyTorch": trainer(
            lambda batch: list(ours(batch[0]).values()), keyrow.optim.AdamW(ours.parameters())
        ),
        "SparseAdam": trainer(
            lambda batch: [bag(at, offsets) for bag, at in zip(theirs, batch[1], strict=True)],
            torch.optim.SparseAdam(theirs.parameters()),
        ),
    }
    batch = draw()
    for train in contenders.values():
        train(batch)
    expected = values[batch[1][0].numpy()] - 1e-3
    check("keyrow", ours.tables["f0"].lookup(batch[0]["f0"]), expected, tolerance=1e-4)
    check("SparseAdam", theirs[0](batch[1][0], offsets).detach(), expected, tolerance=1e-4)
    return race(contenders, draw, setting.rounds, calls)
