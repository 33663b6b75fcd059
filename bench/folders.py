"""Times sharded checkpoints of 20 and of 200 tables, and measures the memory of a large one."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import keyrow
from harness import race

DIM = 64


def model_of(tables: int, rows: int) -> keyrow.nn.EmbeddingCollection:
    model = keyrow.nn.EmbeddingCollection(dict.fromkeys(map(str, range(tables)), DIM))
    for table in model.tables.values():
        table.optimizer = keyrow.AdamW()
        for keys in np.array_split(np.arange(rows), 1 + rows // 10_000):
            table.apply(keys, table.lookup(keys))
    return model


def resident(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def compare_counts(folder: Path, rows: int) -> None:
    models = {tables: model_of(tables, rows) for tables in (20, 200)}
    for call in (keyrow.distributed.save, keyrow.distributed.load):
        runs = {str(n): partial(call, folder / str(n), model) for n, model in models.items()}
        few, many = (times["median"] for times in race(runs, lambda: None, 9).values())
        print(
            f"{call.__name__}, {rows} rows a table: {few:.0f} ms for 20, {many / few:.1f}x for 200"
        )


def main(folder: Path) -> None:
    for rows in (100, 1000, 10_000):
        compare_counts(folder, rows)
    large, empty = model_of(1, 2_000_000), model_of(1, 0)
    for call, model in ((keyrow.distributed.save, large), (keyrow.distributed.load, empty)):
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts afresh.
        before = resident("VmRSS") - model["0"].table.nbytes
        call(folder / "large", model)
        size = model["0"].table.nbytes
        extra = (resident("VmHWM") - before) / size - 1
        print(f"{call.__name__}: {extra:.1%} on top of a shard of {size / 2**30:.1f} GiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
