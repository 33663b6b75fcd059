"""What each process of test_distributed.py runs: ranks.py FOLDER RANK RANKS SCENARIO..."""

import contextlib
import copy
import os
import random
import sys
import tempfile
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
    def __init__(self, seed, **tiers):
        super().__init__()
        torch.manual_seed(seed)
        init = keyrow.Normal(0, 0.5)
        tables = {"a": {"dim": 4, "admit_after": 3, "default": 0.25}, "unused": 2}
        tables["b"] = {"dim": 7, "mode": "mean", "padding_key": 0}
        self.many = keyrow.nn.EmbeddingCollection(tables, {"c": "a"}, init=init, **tiers)
        self.single = keyrow.nn.Embedding(4, init=init, **tiers)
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
        tiers = {"cache_rows": 12, "spill": tempfile.gettempdir()} if ranks == 3 else {}
        self.model = self.plain = Model(seed, **tiers)
        if ranks > 1:
            self.model = keyrow.distributed.parallelize(self.plain)
        self.optimizer = keyrow.optim.AdamW(self.model.parameters(), lr=0.02, eps=1e-3)

    def train(self, steps):
        for step in steps:
            generator = torch.Generator().manual_seed(step)
            scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
            for micro in range(2):
                ids = UNIVERSE[torch.randint(60, (24, 3), generator=generator)]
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
        return contents(self.plain)


def contents(model):
    result = {"dense": [p.detach() for p in keyrow.nn.dense(model)]}
    for name, module in model.named_modules():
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
    if ranks > 1:
        run.plain.compile(backend="aot_eager", fullgraph=True)
    keyrow.distributed.load(folder / "saved2", run.model, run.optimizer)
    return run.train(range(5, 8)).result()


class Parts(torch.nn.Module):
    """Gives a score from each table, for a loss to choose from."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        options = {"init": keyrow.Normal(0, 0.5)}
        tables = {"a": 3, "b": {"dim": 3, "mode": "max", "default_key": int(UNIVERSE[7])}}
        self.many = keyrow.nn.EmbeddingCollection(tables, {"c": "a"}, admit_after=2, **options)
        self.left, self.right, self.tied = (keyrow.nn.Embedding(3, **options) for _ in range(3))
        self.tied.weight = self.left.weight
        self.scale = torch.nn.Parameter(torch.ones(3))

    def forward(self, ids, features):
        many = keyrow.distributed.start_lookup(self.many, dict.fromkeys(features, ids))
        rows = [module(ids).sum(1) for module in (self.left, self.right, self.tied)]
        rows = [*many().values(), *rows]
        return [(x * self.scale).sin().sum(1) for x in rows], self.scale.sum()


def runs_random_programs(folder, rank, ranks):
    """Three workers have their own samples and losses. A rank does some workers' share."""
    results = []
    for seed in range(6):
        draw = random.Random(seed)
        model = plain = Parts()
        if seed == 4:
            plain.right.weight.register_hook(lambda grad: grad)
        if ranks > 1:
            model = keyrow.distributed.parallelize(plain)
        if ranks == 2 and seed == 5:
            plain.compile(backend="aot_eager", fullgraph=True, dynamic=False)
        # One process also gives zero gradients to other workers' rows, which Adagrad ignores.
        optimizer = keyrow.optim.Adagrad(model.parameters(), lr=0.05, eps=0.1)
        for _ in range(6):
            for _ in range(draw.randint(1, 2)):
                features = draw.sample("abc", draw.randint(1, 3)) if seed < 5 else "abc"
                sizes = [draw.choice([0, 1, 6]) if seed < 5 else 4 for _ in range(3)]
                ids = [UNIVERSE[draw.choices(range(30), k=2 * n)].view(n, 2) for n in sizes]
                used = [draw.sample(range(len(features) + 3), draw.randint(0, 2)) for _ in sizes]
                if seed == 5:  # A compiled graph has a gradient for each result.
                    used[0] = range(6)
                workers = range(3)[rank::ranks]
                scores, loss = model(torch.cat([ids[w] for w in workers]), features)
                loss = loss * len(workers)
                for n, score in enumerate(scores):
                    for w, own in zip(
                        workers, score.split([sizes[w] for w in workers]), strict=True
                    ):
                        loss = loss + own.sum() if n in used[w] else loss
                (loss * ranks).backward()
            if draw.random() < 0.5:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        results.append(contents(plain))
    return results


def disagrees(folder, rank, ranks):
    """Each fault raises on all ranks, and leaves them able to go on."""
    ids = UNIVERSE[:8]
    modules = [keyrow.nn.Embedding(2), keyrow.nn.Embedding(5), keyrow.nn.Embedding(2, max_rows=2)]
    a, b, small = model = keyrow.distributed.parallelize(torch.nn.ModuleList(modules))
    a(ids).sum().backward()
    pairs = [
        (lambda: a(ids), lambda: b(ids)),
        (lambda: a(ids), lambda: a.eval()(ids)),
        (lambda: b(ids).sum().backward(), lambda: (b(ids), b(ids))),
        (lambda: a.weight.grad.norm(), lambda: b(ids)),
        (lambda: torch.autograd.grad(b(ids).sum(), b.weight), lambda: b(ids).sum().backward()),
        (lambda: keyrow.distributed.save(folder / "never", model), lambda: b(ids)),
    ]
    errors = []
    for pair in pairs:
        with pytest.raises(RuntimeError, match="ranks disagree") as caught:
            pair[rank]()
        errors.append(str(caught.value))
    crowd = torch.tensor([key for key in range(9) if keyrow._core.owners(torch.tensor(key), 2)])
    with pytest.raises((RuntimeError, ValueError)[rank], match=("rank 1", "max_rows")[rank]):
        small(crowd)
    (gradient,) = torch.autograd.grad(b(ids[rank::2]).sum(), b.weight)
    assert gradient.norm(1) == 8 * 5 / 2
    return errors


def finishes_uneven_data(folder, rank, ranks):
    bag = keyrow.nn.EmbeddingBag(1, init=keyrow.Constant(0))
    model = keyrow.distributed.parallelize(torch.nn.Sequential(bag, torch.nn.Linear(1, 1)))
    with pytest.raises(RuntimeError, match="until_all_end"), model.join():
        pass
    optimizer = keyrow.optim.SGD(model.parameters())
    batches = [UNIVERSE[:6].view(3, 2)] * (1 + 2 * rank)
    for batch in keyrow.distributed.until_all_end(batches, batches[0][:0], model):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return bag.table.step_count, int(bag.table.export().counters.sum())


def exchanges_16_bits(folder, rank, ranks):
    """An odd dim and odd counts leave half of a message's word unused."""
    keys = UNIVERSE[:41]
    grads = torch.randn(len(keys), 3, generator=torch.Generator().manual_seed(0))
    for dtype in (torch.bfloat16, torch.float16):
        module = keyrow.nn.Embedding(3, seed=1, init=keyrow.Normal(0, 1))
        first = copy.deepcopy(module)(keys).detach()
        keyrow.distributed.parallelize(module, exchange_dtype=dtype)
        rows = module(keys[rank::ranks])
        assert torch.equal(rows, first[rank::ranks].to(dtype).float())
        rows.backward(grads[rank::ranks])
        keyrow.optim.SGD(module.parameters(), lr=1).step()
        own = module.table.contains(keys)
        expected = first - (grads / ranks).to(dtype).float()
        assert own.any()
        assert torch.equal(module.table.lookup(keys[own]), expected[own])


def overlaps(folder, rank, ranks):
    """The last rank joins the lookup only once the first has gone on with other work."""
    module = keyrow.nn.Embedding(2, seed=0)
    expected = copy.deepcopy(module)(UNIVERSE).detach()
    keyrow.distributed.parallelize(module)
    if rank == ranks - 1:
        dist.barrier()
    with torch.no_grad():
        rows = keyrow.distributed.start_lookup(module, UNIVERSE)
    if rank != ranks - 1:
        dist.barrier()
    assert torch.equal(rows(), expected)
    assert not rows().requires_grad
    with pytest.raises(TypeError, match="integer"):
        keyrow.distributed.start_lookup(module, torch.ones(1))()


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
    mesh = init_device_mesh("cpu", (ranks,))
    for call in (
        lambda: replicated(ids),
        lambda: fully_shard(Model(0), mesh=mesh),
        lambda: keyrow.distributed.save(folder / "never", Model(0)),
    ):
        with pytest.raises(RuntimeError, match="parallelize"):
            call()
    partly = Model(0)
    fully_shard(partly.head, mesh=mesh)
    partly.single(ids).sum().backward()
    with pytest.raises(RuntimeError, match="parallelize"):
        keyrow.optim.SGD(keyrow.nn.tables(partly)).step()
    run = Run(0, rank, ranks).train([0])
    with pytest.raises(RuntimeError, match="before parallelize"):
        run.plain.single.table = keyrow.Table(4)
    for call in (
        run.model.state_dict,
        run.optimizer.state_dict,
        lambda: copy.deepcopy(run.plain),
        lambda: run.plain.single.table.save(folder / "never"),
    ):
        with pytest.raises(RuntimeError, match=r"distributed\.save"):
            call()
    with pytest.raises(ValueError, match="dims"):
        keyrow.distributed.parallelize(keyrow.nn.Embedding(1 + rank))


def serves(folder, rank, ranks):
    """A rank's scores from the shards, and those of the one model that all ranks exported."""
    run, ids = Run(0, rank, ranks).train([0]), UNIVERSE.view(20, 3)
    keyrow.serve.export(run.model, (ids[:4],), folder / "served")
    served = keyrow.serve.load(folder / "served")
    run.train([1]).plain.single.table.erase(UNIVERSE[:9])
    with pytest.raises(FileNotFoundError):
        run.plain.single.table.publish_delta(folder / ("nowhere/delta" if rank else "delta"))
    keyrow.serve.export_delta(run.model, folder / "served")
    served.refresh()
    with torch.no_grad():
        return served(ids), run.plain.eval()(ids)


def dies_in_a_save(folder, rank, ranks):
    """The last rank dies before it writes its shards. The others must fail, and not hang."""
    run = Run(0, rank, ranks).train(range(1))
    if rank == ranks - 1:
        keyrow._folder.write_shard = lambda *_: os._exit(0)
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
