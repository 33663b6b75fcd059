"""What each process of test_distributed.py runs: ranks.py FOLDER RANK RANKS SCENARIO..."""

import contextlib
import copy
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import keyrow

UNIVERSE = (torch.arange(60) - 30) << 33


class Model(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        init = keyrow.Normal(0, 0.5)
        tables = {"a": {"dim": 4, "admit_after": 3, "default": 0.25}, "unused": 2}
        tables["b"] = {"dim": 7, "mode": "mean", "padding_key": 0}
        self.many = keyrow.nn.EmbeddingCollection(tables, {"c": "a"}, init=init)
        self.single = keyrow.nn.Embedding(4, init=init)
        self.bag = keyrow.nn.EmbeddingBag.from_pretrained(
            torch.randn(40, 4), freeze=False, keys=UNIVERSE[:40], mode="max"
        )
        self.head = torch.nn.Linear(7, 4)
        self.scale = torch.nn.Parameter(torch.rand(3))

    def forward(self, ids):
        weighted = (ids, None, self.scale.expand_as(ids))
        rows = self.many({"a": ids[:, 0], "b": ids, "c": weighted, "unused": ids})
        other = self.single(ids).sum(1) + self.bag(ids)
        return (rows["a"] * other + self.head(rows["b"]) * rows["c"]).sin().sum(1)


class Run:
    """Trains on one stream of global batches, of which this rank takes an uneven part."""

    def __init__(self, seed, rank=0, ranks=1):
        self.rank, self.ranks = rank, ranks
        self.model = self.plain = Model(seed)
        if ranks > 1:
            self.model = keyrow.distributed.parallelize(self.plain)
        self.optimizer = keyrow.optim.AdamW(self.model.parameters(), lr=0.02, eps=1e-3)

    def train(self, steps):
        for step in steps:
            random = torch.Generator().manual_seed(step)
            scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
            for micro in range(2):
                ids = UNIVERSE[torch.randint(60, (24, 3), generator=random)]
                cuts = [[0, 9], [5, 24], [11, 11]][step % 3][: self.ranks - 1]
                quiet = self.ranks > 1 and micro == 0
                with self.model.no_sync() if quiet else contextlib.nullcontext():
                    loss = self.model(ids.tensor_split(cuts)[self.rank]).sum() * self.ranks / 24
                    scaler.scale(loss).backward()
            if step == 2 and self.rank == self.ranks - 1:  # In one shard alone.
                self.plain.single.handle.grad.mul_(torch.inf)
            scaler.unscale_(self.optimizer)
            order = [2, torch.inf, 1][step % 3]
            if step != 2:
                assert torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.05, order) > 0.05
            scaler.step(self.optimizer)
            self.optimizer.zero_grad()
        return self

    def result(self):
        result = {"dense": [p.detach() for p in keyrow.nn.dense(self.plain)]}
        for name, module in self.plain.named_modules():
            if hasattr(module, "table"):
                rows = module.table.export()
                columns = (rows.values, rows.counters.astype("int64"), *rows.state.values())
                result[name] = {
                    key: [rows.step_count, *(torch.tensor(column[i]) for column in columns)]
                    for i, key in enumerate(rows.keys.tolist())
                }
        return result


def trains(folder, rank, ranks):
    run = Run(rank, rank, ranks).train(range(3))
    keyrow.distributed.save(folder / f"saved{ranks}", run.model, run.optimizer)
    run.train(range(3, 5))
    keyrow.distributed.save(folder / f"saved{ranks}", run.model, run.optimizer)
    return run.train(range(5, 8)).result()


def resumes(folder, rank, ranks):
    run = Run(99, rank, ranks)
    keyrow.distributed.load(folder / "saved2", run.model, run.optimizer)
    return run.train(range(5, 8)).result()


def splits_max_rows(folder, rank, ranks):
    module = keyrow.distributed.parallelize(keyrow.nn.Embedding(2, max_rows=101))
    if ranks == 3:
        keyrow.distributed.load(folder / "full", module)
    for start in range(0, 900, 9):
        module(torch.arange(start, start + 9)[rank::ranks])
    keyrow.distributed.save(folder / "full", module)
    return len(module.table)


def refuses(folder, rank, ranks):
    ids = UNIVERSE[:6].view(2, 3)
    replicated = DistributedDataParallel(Model(0))
    flattened = fully_shard(Model(0), mesh=init_device_mesh("cpu", (ranks,)))
    for call in (
        lambda: replicated(ids),
        lambda: flattened(ids),
        lambda: keyrow.distributed.save(folder / "never", Model(0)),
    ):
        with pytest.raises(RuntimeError, match="parallelize"):
            call()
    run = Run(0, rank, ranks)
    for call in (run.model.state_dict, run.optimizer.state_dict, lambda: copy.deepcopy(run.plain)):
        with pytest.raises(RuntimeError, match=r"distributed\.save"):
            call()
    with pytest.raises(ValueError, match="dims"):
        keyrow.distributed.parallelize(keyrow.nn.Embedding(1 + rank))


def dies_in_a_save(folder, rank, ranks):
    """The last rank dies with its shard half written. The others must fail, and not hang."""
    run = Run(0, rank, ranks).train(range(1))
    if rank == ranks - 1:
        os.fsync = lambda _: os._exit(0)
    start = time.monotonic()
    for call in (
        lambda: keyrow.distributed.save(folder / "saved2", run.model),
        lambda: run.train([1]),
    ):
        with pytest.raises(RuntimeError):
            call()
    return time.monotonic() - start


if __name__ == "__main__":
    folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    store = f"file://{folder}/store{ranks}"
    dist.init_process_group("gloo", store, timedelta(seconds=60), ranks, rank)
    for scenario in sys.argv[4:]:
        torch.save(globals()[scenario](folder, rank, ranks), folder / f"{scenario}-{ranks}-{rank}")
    os._exit(0)
