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
Features = tuple[dict[str, Tensor], Tensor]  # The same by feature: [features, samples, bag].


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
        return trainer(lambda batch: module(batch[ids], self.offsets), self.grad, optimizer)

    def draw(self) -> Batch:
        chances = self.setting.rng.random(len(self.offsets) * self.bag)
        rows = self.row_of_rank[(self.setting.rows**chances).astype(np.int64) - 1]
        return torch.from_numpy(self.keys[rows]), torch.from_numpy(rows)


class Tables:
    """A collection, and steps on bags of its skewed keys. Its result is one tensor."""

    def __init__(self, setting: Setting, dims: list[int], rows: int, bags: int, bag: int) -> None:
        self.rng, self.rows, self.shape = setting.rng, rows, (len(dims), bags, bag)
        self.keys = {f"f{n}": setting.keys(rows) for n in range(len(dims))}
        self.values = setting.floats(rows)
        self.row_of_rank = setting.rng.permutation(rows)
        self.grad = torch.rand(bags, sum(dims)) + 0.1
        tables = dict(zip(self.keys, dims, strict=True))
        self.ours = keyrow.nn.EmbeddingCollection(tables, concat=True)
        for name, table in self.ours.tables.items():
            table.assign(self.keys[name], self.values[:, : table.dim])

    def draw(self) -> Features:
        picked = self.row_of_rank[(self.rows ** self.rng.random(self.shape)).astype(np.int64) - 1]
        pairs = zip(self.keys.items(), picked, strict=True)
        return {name: torch.tensor(own[at]) for (name, own), at in pairs}, torch.tensor(picked)

    def forward(self, batch: Features) -> Tensor:
        rows: Tensor = self.ours(batch[0])
        return rows


def trainer(
    forward: Callable[[Any], Tensor], grad: Tensor, optimizer: torch.optim.Optimizer
) -> Callable[[Any], None]:
    def train(batch: Any) -> None:
        forward(batch).backward(grad)
        optimizer.step()
        optimizer.zero_grad()

    return train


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
        shape = (work.values, [setting.dim], bag, work.grad.numpy())
        peer = Peer("fbgemm", "Step", lambda b: b[1].numpy(), *shape, lr)
        contenders["FBGEMM"] = peer
        batch = work.draw()
        for train in contenders.values():
            train(batch)
        check("FBGEMM", peer.lookup(batch), work.ours(batch[0], work.offsets).detach(), 1e-4)
    return race(contenders, work.draw, setting.rounds, calls)


def many_tables(
    setting: Setting, tables: int, bags: int, bag: int, calls: int, mixed: bool = False
) -> Timings:
    """Row-wise Adagrad. Mixed tables are smaller, and have the whole dim, half or a quarter."""
    # FBGEMM takes only multiples of 4.
    dims = [max(setting.dim >> (n % 3) & -4, 4) if mixed else setting.dim for n in range(tables)]
    work, lr = Tables(setting, dims, setting.rows // (64 if mixed else 8), bags, bag), 0.01
    optimizer = keyrow.optim.RowwiseAdagrad(work.ours.parameters(), lr)
    contenders: dict[str, Any] = {"keyrow PyTorch": trainer(work.forward, work.grad, optimizer)}
    batch = work.draw()
    first = [work.values[at, :dim].sum(1) for at, dim in zip(batch[1].numpy(), dims, strict=True)]
    check("keyrow", work.forward(batch).detach(), np.hstack(first), tolerance=1e-4)
    if is_installed("fbgemm"):
        shape = (work.values, dims, bag, work.grad.numpy())
        peer = Peer("fbgemm", "Step", lambda b: b[1].numpy().ravel(), *shape, lr)
        contenders["FBGEMM"] = peer
        for train in contenders.values():
            train(batch)
        check("FBGEMM", peer.lookup(batch), work.forward(batch).detach(), tolerance=1e-4)
    return race(contenders, work.draw, setting.rounds, calls)


def collection(setting: Setting, features: int, samples: int, calls: int) -> Timings:
    """AdamW, and one key a sample for each feature."""
    work = Tables(setting, [setting.dim] * features, setting.rows // 16, samples, bag=1)
    theirs = torch.nn.ModuleList(
        torch.nn.EmbeddingBag.from_pretrained(
            torch.tensor(work.values), False, mode="sum", sparse=True
        )
        for _ in range(features)
    )
    offsets = torch.arange(samples)

    def stock(batch: Features) -> Tensor:
        pairs = zip(theirs, batch[1].flatten(1), strict=True)
        return torch.cat([bag(at, offsets) for bag, at in pairs], 1)

    runs = {
        "keyrow PyTorch": (work.forward, keyrow.optim.AdamW(work.ours.parameters())),
        "SparseAdam": (stock, torch.optim.SparseAdam(theirs.parameters())),
    }
    contenders = {name: trainer(run, work.grad, opt) for name, (run, opt) in runs.items()}
    batch = work.draw()
    expected = np.hstack(list(work.values[batch[1].flatten(1).numpy()])) - 1e-3
    for name, (forward, _) in runs.items():
        contenders[name](batch)
        check(name, forward(batch).detach(), expected, tolerance=1e-4)
    return race(contenders, work.draw, setting.rounds, calls)
