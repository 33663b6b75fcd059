"""Single operations on a table of random 64-bit keys: update, lookup, pool and insert."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import keyrow
from harness import Batch, Setting, Timings, check, race
from native import NativeTable
from peers import Peer, is_installed

BAG = 16
SAMPLE = slice(0, 4096)


class Tables:
    """The same rows in each contender."""

    def __init__(self, setting: Setting, natives: list[str]) -> None:
        self.setting = setting
        self.keys = setting.keys(setting.rows)
        self.values = setting.floats(setting.rows)
        self.keyrow = keyrow.Table(setting.dim, optimizer=keyrow.AdamW())
        self.keyrow.assign(self.keys, self.values)
        self.weight = torch.from_numpy(self.values)
        self.native = {
            name: NativeTable(setting.library, name, setting.dim, setting.rows) for name in natives
        }
        for table in self.native.values():
            table.call("assign", self.keys, self.values)

    def shuffled(self) -> Batch:
        rows = self.setting.rng.permutation(self.setting.rows)
        return Batch(self.keys[rows], rows)

    def contenders(self, method: str, *arrays: Any) -> dict[str, Callable[[Batch], Any]]:
        def call(table: NativeTable, batch: Batch) -> Any:
            return table.call(method, batch.keys, *arrays)

        return {name: partial(call, table) for name, table in self.native.items()}


def update(setting: Setting) -> Timings:
    tables = Tables(setting, [*setting.library.hashed(), "floor"])
    grads = setting.floats(setting.rows)
    grad_tensor = torch.from_numpy(grads)
    weight = torch.nn.Parameter(tables.weight)
    optimizer = torch.optim.SparseAdam([weight])

    def sparse_adam(batch: Batch) -> None:
        weight.grad = torch.sparse_coo_tensor(
            batch.row_tensor[None], grad_tensor, weight.shape, check_invariants=False
        )
        optimizer.step()

    contenders = tables.contenders("update", grads)
    contenders["keyrow NumPy"] = lambda batch: tables.keyrow.apply(batch.keys, grads)
    contenders["SparseAdam"] = sparse_adam

    # A first step moves each value by lr against its gradient's sign.
    sample, g = tables.keys[SAMPLE], grads[SAMPLE]
    expected = tables.values[SAMPLE] - 1e-3 * np.sign(g)
    for run in contenders.values():
        run(Batch(tables.keys, np.arange(setting.rows)))
    after = {n: t.call("lookup", sample, np.empty_like(g)) for n, t in tables.native.items()}
    after |= {"keyrow NumPy": tables.keyrow.lookup(sample), "SparseAdam": tables.values[SAMPLE]}
    for name, rows in after.items():
        check(name, rows[abs(g) > 1e-3], expected[abs(g) > 1e-3], tolerance=1e-4)

    contenders["keyrow PyTorch"] = lambda batch: tables.keyrow.apply(batch.key_tensor, grad_tensor)
    return race(contenders, tables.shuffled, setting.rounds)


def lookup(setting: Setting, hits: bool) -> Timings:
    tables = Tables(setting, setting.library.hashed())
    contenders = tables.contenders("lookup", np.empty_like(tables.values))
    contenders["keyrow NumPy"] = lambda batch: tables.keyrow.lookup(batch.keys, insert=False)
    contenders["keyrow PyTorch"] = lambda batch: tables.keyrow.lookup(
        batch.key_tensor, insert=False
    )
    if hits:
        contenders["static PyTorch"] = lambda b: functional.embedding(b.row_tensor, tables.weight)

    def draw() -> Batch:
        batch = tables.shuffled()
        return batch if hits else Batch(setting.keys(setting.rows), batch.rows)

    batch = draw()
    for name, run in contenders.items():
        check(name, run(batch)[SAMPLE], tables.values[batch.rows[SAMPLE]] * hits, tolerance=0)
    return race(contenders, draw, setting.rounds)


def pool(setting: Setting, counting: bool) -> Timings:
    """With `counting`, as in training, keyrow also counts each key's uses. No peer does."""
    tables = Tables(setting, [] if counting else setting.library.hashed())
    offsets = np.arange(0, setting.rows + 1, BAG)
    offset_tensor = torch.from_numpy(offsets)
    contenders = tables.contenders("pool", setting.floats(len(offsets) - 1), offsets)
    contenders["keyrow NumPy"] = lambda batch: tables.keyrow.pool(
        batch.keys, offsets, insert=counting
    )
    contenders["keyrow PyTorch"] = lambda batch: tables.keyrow.pool(
        batch.key_tensor, offset_tensor, insert=counting
    )
    contenders["static PyTorch"] = lambda batch: functional.embedding_bag(
        batch.row_tensor, tables.weight, offset_tensor, mode="sum", include_last_offset=True
    )
    if is_installed("fbgemm") and not counting:
        contenders["FBGEMM"] = Peer("fbgemm", "Pool", lambda b: b.rows, tables.values, offsets)

    batch = tables.shuffled()
    expected = tables.values[batch.rows[SAMPLE]].reshape(-1, BAG, setting.dim).sum(1)
    for name, run in contenders.items():
        check(name, run(batch)[: len(expected)], expected)
    return race(contenders, tables.shuffled, setting.rounds)


def insert(setting: Setting) -> Timings:
    """Each call builds a table, and returns it with the new rows."""
    out = setting.floats(setting.rows)

    def native(name: str, keys: Any) -> tuple[object, Any]:
        table = NativeTable(setting.library, name, setting.dim, setting.rows)
        return table, table.call("insert", keys, out)

    def python(convert: Callable[[Any], Any], keys: Any) -> tuple[object, Any]:
        table = keyrow.Table(setting.dim, optimizer=keyrow.AdamW())
        return table, table.lookup(convert(keys))

    contenders = {name: partial(native, name) for name in setting.library.hashed()}
    contenders["keyrow NumPy"] = partial(python, np.asarray)
    contenders["keyrow PyTorch"] = partial(python, torch.from_numpy)

    draw = partial(setting.keys, setting.rows)
    for name, run in contenders.items():
        out.fill(0)
        check(name, np.asarray(run(draw())[1][SAMPLE]).std(), 0.01, tolerance=1e-3)
    return race(contenders, draw, setting.rounds)
