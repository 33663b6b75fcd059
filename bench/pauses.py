"""The longest call over the median one, while a table grows."""

import time

import numpy as np

import keyrow

BATCH = 1 << 16


def while_growing(dim: int, rows: int) -> dict[str, float]:
    """Return the median and the longest lookup of new keys, in milliseconds."""
    rng = np.random.default_rng(0)
    table = keyrow.Table(dim, optimizer=keyrow.AdamW())
    seconds = []
    while len(table) < rows:
        keys = rng.integers(-(2**63), 2**63, BATCH, dtype=np.int64)
        start = time.perf_counter()
        table.lookup(keys)
        seconds.append(time.perf_counter() - start)
    return {"median": float(np.median(seconds)) * 1e3, "longest": max(seconds) * 1e3}
