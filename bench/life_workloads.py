"""A table's long life, from NumPy: 16-bit storage, each optimizer, eviction and checkpoints."""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import keyrow
from harness import Setting, Timings, check, race

SAMPLE = slice(0, 4096)
STREAM_BATCH = 4096
CHECKPOINT_BYTES_A_ROW = 2048  # With 2^20 rows, 2 GiB.


def _updates(setting: Setting, options: dict[str, dict[str, Any]]) -> Timings:
    keys, grads = setting.keys(setting.rows), setting.floats(setting.rows)
    contenders = {}
    for name, own in options.items():
        table = keyrow.Table(setting.dim, init=keyrow.Constant(0), **own)
        table.lookup(keys)
        table.apply(keys, grads)
        large = abs(grads[SAMPLE]) > 0.1
        check(name, np.sign(table.lookup(keys[SAMPLE]))[large], -np.sign(grads[SAMPLE])[large])
        contenders[name] = partial(table.apply, grads=grads)
    return race(contenders, lambda: setting.rng.permutation(keys), setting.rounds)


def narrow_update(setting: Setting) -> Timings:
    """An AdamW update of all rows. Each name gives the types of the rows and of the state."""
    pairs = [("bfloat16",) * 2, ("float16",) * 2, ("bfloat16", "float32"), ("float32",) * 2]
    return _updates(
        setting,
        {
            f"keyrow {rows}, {state}": {
                "dtype": rows,
                "state_dtype": state,
                "optimizer": keyrow.AdamW(),
            }
            for rows, state in pairs
        },
    )


def optimizers(setting: Setting) -> Timings:
    kinds = (keyrow.AdamW, keyrow.SGD, keyrow.Adagrad, keyrow.RowwiseAdagrad, keyrow.Ftrl)
    return _updates(setting, {f"keyrow {kind.__name__}": {"optimizer": kind()} for kind in kinds})


def stream(setting: Setting) -> Timings:
    """Look up 100 times max_rows distinct keys in a new table, in batches."""
    max_rows = setting.rows // 16
    batch = min(STREAM_BATCH, max_rows)

    def run(options: dict[str, Any], keys: Any) -> keyrow.Table:
        table = keyrow.Table(setting.dim, optimizer=keyrow.AdamW(), **options)
        for at in range(0, len(keys), batch):
            table.lookup(keys[at : at + batch])
        assert len(table) == options.get("max_rows", len(table))
        return table

    contenders = {"keyrow unbounded": partial(run, {})} | {
        f"keyrow {eviction}": partial(run, {"max_rows": max_rows, "eviction": eviction})
        for eviction in ("lru", "lfu")
    }
    return race(contenders, partial(setting.keys, 100 * max_rows), setting.rounds)


def checkpoint(setting: Setting, saving: bool) -> Timings:
    """Save or load a trained table, beside a plain write with sync, or read, of as many bytes."""
    table = keyrow.Table(setting.dim, optimizer=keyrow.AdamW())
    grads = setting.floats(1 << 14)
    while len(table) * (12 * setting.dim + 25) < setting.rows * CHECKPOINT_BYTES_A_ROW:
        keys = setting.keys(len(grads))
        table.lookup(keys)
        table.apply(keys, grads)

    # Beside the build, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir="build") as folder:
        ours, plain = Path(folder, "table"), Path(folder, "plain")
        table.save(ours)
        check("load", keyrow.Table.load(ours).lookup(keys), table.lookup(keys), tolerance=0)
        data = np.fromfile(ours, np.uint8)

        def write(_: object) -> None:
            with plain.open("wb", buffering=0) as file:
                data.tofile(file)
                os.fsync(file.fileno())

        def clear() -> None:
            ours.unlink()
            plain.unlink()
            os.sync()

        write(None)
        if saving:
            writers = {"keyrow NumPy": lambda _: table.save(ours), "plain write": write}
            return race(writers, clear, setting.rounds)
        readers = {
            "keyrow NumPy": lambda _: keyrow.Table.load(ours),
            "plain read": lambda _: np.fromfile(plain, np.uint8),
        }
        return race(readers, lambda: None, setting.rounds)
