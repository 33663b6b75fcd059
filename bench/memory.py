"""Peak memory while a table grows, measured in a process of its own."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import keyrow

BATCH = 1 << 16


def extra_bytes_a_row(dim: int, rows: int) -> float:
    """Return the peak beyond the rows and their AdamW state, divided by the rows."""
    return float(subprocess.check_output([sys.executable, __file__, str(dim), str(rows)]))


def _resident(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) * 1024


def _grow(dim: int, rows: int) -> float:
    rng = np.random.default_rng(0)
    grads = np.ones((BATCH, dim), dtype=np.float32)
    before = _resident("VmRSS")
    table = keyrow.Table(dim, optimizer=keyrow.AdamW())
    while (left := rows - len(table)) > 0:
        keys = rng.integers(-(2**63), 2**63, min(BATCH, left), dtype=np.int64)
        table.lookup(keys)
        table.apply(keys, grads[: len(keys)])
    return (_resident("VmHWM") - before) / rows - 3 * 4 * dim


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dim", type=int)
    parser.add_argument("rows", type=int)
    print(_grow(**vars(parser.parse_args())))
