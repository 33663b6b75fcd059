"""What each of three processes of test_sharded_checkpoints.py runs: FOLDER RANK."""

import os
import resource
import signal
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import keyrow
from keyrow.distributed import load, parallelize, save

KEYS = (torch.arange(300) - 150) << 33


def build(seed=0, group=None):
    """A model with a 16-bit table, a tied one, waiting keys and a dense part."""
    torch.manual_seed(seed)
    model = torch.nn.ModuleDict(
        {
            "brief": keyrow.nn.Embedding(4, dtype="bfloat16"),
            "shy": keyrow.nn.Embedding(4, admit_after=3),
            "tied": keyrow.nn.Embedding(4),
            "head": torch.nn.Linear(4, 1),
        }
    )
    model["tied"].weight = model["brief"].weight
    if group:
        parallelize(torch.nn.ModuleList([model["brief"], model["shy"]]), process_group=group)
    return model, keyrow.optim.AdamW(model.parameters(), lr=0.1 + seed)


def train(run, steps):
    """All ranks take the same batch, so their dense parts stay equal."""
    model, optimizer = run
    for step in steps:
        ids = KEYS[torch.randint(300, (100,), generator=torch.Generator().manual_seed(step))]
        rows = model["brief"](ids) + model["shy"](ids) * model["tied"](ids.flip(0))
        (model["head"](rows) - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return run


def contents(table):
    """All that a table holds, by key."""
    arrays = table._native.export(None, True, True)
    found = {"seed": table.seed, "steps": table.step_count, "optimizer": repr(table.optimizer)}
    for kind, names in (
        ("", ("values", "state", "counters", "last_use")),
        ("waiting_", ("counters", "last_use")),
    ):
        columns = [arrays[kind + name].tolist() for name in ("keys", *names)]
        found |= {(kind, key): row for key, *row in zip(*columns, strict=True)}
    return found


def everything(run):
    model, optimizer = run
    dense = [
        [x.tolist() for x in (p, *optimizer.state.get(p, {}).values())]
        for p in keyrow.nn.dense(model)
    ]
    return {
        "dense": {"state": dense, "lr": optimizer.param_groups[0]["lr"]},
        **{name: contents(model[name].table) for name in ("brief", "shy")},
    }


def flipped(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 4
    file.write_bytes(data)


def moves_between_counts(folder, rank):
    run = train(build(0, dist.group.WORLD), range(3))
    save(folder / "three", *run)
    results = {"three": everything(run)}

    again = train(build(1, dist.group.WORLD), [9])
    load(folder / "three", *again)
    assert everything(train(again, range(3, 5))) == everything(train(run, range(3, 5)))

    pair = dist.new_group([0, 1])
    if rank < 2:
        load(folder / "three", *(run := build(2, pair)))
        save(folder / "two", *run)
        results["two"] = everything(run)
    dist.barrier()
    load(folder / "two", *again)
    results["back"] = everything(again)
    return results


def a_failed_load_changes_nothing(folder, rank):
    run = train(build(0, dist.group.WORLD), range(2))
    for name in ("sound", "damaged"):
        save(folder / name, *run)
    if rank == 0:  # Only the last rank reads this file.
        flipped(folder / "damaged/keyrow-checkpoint-1/table1-rank2.safetensors", -1)
    dist.barrier()
    run, twin = (train(build(1, dist.group.WORLD), [7]) for _ in range(2))
    with pytest.raises(ValueError, match=r"table1-rank2\.safetensors"):
        load(folder / "damaged", *run)
    with pytest.raises(ValueError, match="optimizers"):
        load(folder / "sound", run[0], [run[1]] * (2 if rank == 1 else 1))
    assert everything(run) == everything(twin)
    assert everything(train(run, [8])) == everything(train(twin, [8]))


def a_failed_save_loses_nothing(folder, rank):
    run = train(build(0, dist.group.WORLD), [0])
    save(folder / "full", *run)
    before = everything(run)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    if rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    with pytest.raises(OSError, match="too large"):
        save(folder / "full", *train(run, [1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    load(folder / "full", *run)
    assert everything(run) == before
    assert os.listdir(folder / "full/keyrow-checkpoint-2") == []


def max_rows_holds(folder, rank):
    def bounded(max_rows, count):
        module = keyrow.nn.Embedding(2, max_rows=max_rows)
        module(torch.arange(count))
        return parallelize(module)

    save(folder / "3000", bounded(10_000, 3000))
    small = bounded(2000, 30)
    before = contents(small.table)
    with pytest.raises(ValueError, match=r"max_rows=2000.* 3000 rows"):
        load(folder / "3000", small)
    assert contents(small.table) == before
    load(folder / "3000", exact := bounded(3000, 0))
    return len(exact.table)


def fsdp_state_is_saved_whole(folder, rank):
    def flattened(seed):
        model, _ = build(seed, dist.group.WORLD)
        fully_shard(model["head"], mesh=init_device_mesh("cpu", (3,)))
        return model, torch.optim.Adam(model["head"].parameters())

    def weight_after_a_step(model, optimizer):
        model["head"](torch.arange(4.0)[None]).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return model["head"].weight.full_tensor().tolist()

    saved = weight_after_a_step(*(run := flattened(0)))
    save(folder / "fsdp", *run)
    load(folder / "fsdp", *(again := flattened(1)))
    assert weight_after_a_step(*again) == weight_after_a_step(*run)
    return saved


SCENARIOS = [
    a_failed_load_changes_nothing,
    a_failed_save_loses_nothing,
    max_rows_holds,
    fsdp_state_is_saved_whole,
    moves_between_counts,  # Last, since only some ranks make its groups.
]

if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=60), 3, rank)
    for scenario in SCENARIOS:
        torch.save(scenario(folder, rank), folder / f"{scenario.__name__}-{rank}")
    dist.barrier()
    os._exit(0)
