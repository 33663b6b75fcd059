"""Whole training steps through PyTorch: forward, backward, optimizer step and zero_grad."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import keyrow
from harness import Setting, Timings, check, race
from peers import Peer, is_installed

Batch = tuple[Tensor, Tensor]  # Keys, and their row numbers.
Features = tuple[dict[str, Tensor], list[Tensor]]  # The same, for each feature.


class Bags:
    """A table, and steps on bags of its skewed keys."""

    def __init__(self, setting: Setting, bags: int, bag: int) -> None:
        self.setting, self.bag = setting, bag
        self.keys = setting.keys(setting.rows)
        self.values = setting.floats(setting.rows)
        # A key's rank in popularity has nothing to do with its place in either table.
        self.row_of_rank = setting.rng.permutation(setting.rows)
        self.offsets = torch.arange(bags) * bag
        self.grad = torch.from_numpy(setting.floats(bags)).abs() + 0.1
        self.ours = keyrow.nn.EmbeddingBag(setting.dim, mode="sum")
        self.ours.table.assign(self.keys, self.values)

    def trainer(
        self, module: torch.nn.Module, optimizer: torch.optim.Optimizer, ids: int
    ) -> Callable[[Batch], None]:
        def train(batch: Batch) -> None:
            module(batch[ids], self.offsets).backward(self.grad)
            optimizer.step()
            optimizer.zero_grad()

        return train

    def draw(self) -> Batch:
        chances = self.setting.rng.random(len(self.offsets) * self.bag)
        rows = self.row_of_rank[(self.setting.rows**chances).astype(np.int64) - 1]
        return torch.from_numpy(self.keys[rows]), torch.from_numpy(rows)


def step(setting: Setting, bags: int, bag: int, calls: int) -> Timings:
    work = Bags(setting, bags, bag)
    weight = torch.tensor(work.values)
    theirs = torch.nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
    contenders: dict[str, Any] = {
        "keyrow PyTorch": work.trainer(work.ours, keyrow.optim.AdamW(work.ours.parameters()), 0),
        "SparseAdam": work.trainer(theirs, torch.optim.SparseAdam(theirs.parameters()), 1),
    }
    lookups: list[Callable[[Batch], Any]] = [
        lambda b: work.ours.table.lookup(b[0]),
        lambda b: weight[b[1]],
    ]
    if is_installed("tfra"):
        peer = Peer(
            "tfra", "Step", lambda b: b[0].numpy(), work.keys, work.values, bag, work.grad.numpy()
        )
        contenders["Recommenders Addons"] = peer
        lookups.append(peer.lookup)

    # The gradient is positive, so a first step takes lr from each value that it touches.
    batch = work.draw()
    for (name, train), lookup in zip(contenders.items(), lookups, strict=True):
        train(batch)
        check(name, lookup(batch), work.values[batch[1].numpy()] - 1e-3, tolerance=1e-4)
    return race(contenders, work.draw, setting.rounds, calls)


def rowwise_step(setting: Setting, bags: int, bag: int, calls: int) -> Timings:
    work, lr = Bags(setting, bags, bag), 0.01
    optimizer = keyrow.optim.RowwiseAdagrad(work.ours.parameters(), lr)
    contenders: dict[str, Any] = {"keyrow PyTorch": work.trainer(work.ours, optimizer, 0)}
    if is_installed("fbgemm"):
        peer = Peer(
            "fbgemm", "Step", lambda b: b[1].numpy(), work.values, bag, work.grad.numpy(), lr
        )
        contenders["FBGEMM"] = peer
        batch = work.draw()
        for train in contenders.values():
            train(batch)
        check("FBGEMM", peer.lookup(batch), work.ours.table.lookup(batch[0]).numpy())
    return race(contenders, work.draw, setting.rounds, calls)


def collection(setting: Setting, features: int, samples: int, calls: int) -> Timings:
    """One skewed key a sample for each feature. The results are concatenated, as in a model."""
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
