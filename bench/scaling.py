"""The click model's samples a second on one rank and on two, beside its dense part's alone."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

EXAMPLE = Path(__file__).parents[1] / "examples/clicks.py"
DENSE = Path(__file__).with_name("dense_clicks.py")
FEATURES, IDS, BATCH, DIM = 26, 1 << 16, 2048, 16
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def samples_a_second(command: list[str]) -> float:
    done = subprocess.run(
        command,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=True,
    )
    return float(re.findall(r"(\S+) samples a second", done.stderr)[0].replace(",", ""))


def main(rounds: int, rows: int) -> None:
    rng = np.random.default_rng(0)
    ids = (IDS ** rng.random((FEATURES, rows))).astype(np.int64)
    columns = {f"c{n}": column for n, column in enumerate(ids)} | {"label": ids[0] % 2}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "clicks.parquet")
        pyarrow.parquet.write_table(pa.table(columns), file)
        scripts = {
            "keyrow": [EXAMPLE, file, f"--batch={BATCH}", f"--dim={DIM}"],
            "the dense part under plain DDP": [DENSE, FEATURES, DIM, BATCH, rows // BATCH],
        }
        commands = [
            [*launcher, *map(str, script)]
            for script in scripts.values()
            for launcher in ([sys.executable], TORCHRUN + LOOPBACK)
        ]
        rates = np.reshape(
            [list(map(samples_a_second, commands)) for _ in range(rounds)], (-1, 2, 2)
        )
    for name, runs in zip(scripts, rates.swapaxes(0, 1), strict=True):
        one, two = np.median(runs, axis=0)
        ratios = ", ".join(f"{b / a:.2f}" for a, b in runs)
        print(f"{name}: {one:,.0f} samples a second on 1 rank, {two:,.0f} on 2")
        print(f"  which is {two / one:.2f}x; single runs gave {ratios}")

    # For each distinct key a request goes out, and a row and a gradient each go one way.
    # Both have the slot and DeepFM's linear weight beside the embedding.
    distinct = sum(len(np.unique(column[:BATCH])) for column in ids)
    for ranks in (2, 8, 64):
        sent = distinct * (12 + 8 * (DIM + 2)) * (ranks - 1) / ranks
        print(f"{ranks} ranks: {distinct} distinct keys, {sent / 1e6:.2f} MB sent a rank and step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=200_000)
    main(**vars(parser.parse_args()))
