"""Times the AdamW update at each dim, beside the bucket baseline and the floor."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import keyrow
from harness import Setting, check, race
from native import Library, NativeTable

BASELINE = "bucket baseline"
DTYPES = ("float32", "float16")
Speeds = dict[int, dict[str, float]]


def speeds(setting: Setting, grads: np.ndarray) -> dict[str, float]:
    """Return each contender's speed as a multiple of the baseline's."""
    keys = setting.keys(setting.rows)
    expected = -1e-3 * np.sign(grads[:64])
    contenders: dict[str, Callable[[Any], object]] = {}
    for name in (BASELINE, "floor"):
        native = NativeTable(setting.library, name, setting.dim, setting.rows)
        native.call("assign", keys, np.zeros_like(grads))
        contenders[name] = partial(native.call, "update", rows=grads)
        contenders[name](keys)
        check(name, native.call("lookup", keys[:64], np.empty_like(expected)), expected)
    for dtype in DTYPES:
        table = keyrow.Table(
            setting.dim,
            dtype=dtype,
            state_dtype=dtype,
            optimizer=keyrow.AdamW(),
            init=keyrow.Constant(0),
        )
        table.lookup(keys)
        table.apply(keys, grads)
        check(dtype, table.lookup(keys[:64]), expected)
        contenders[dtype] = partial(table.apply, grads=grads)
    times = race(contenders, partial(setting.rng.permutation, keys), setting.rounds)
    return {name: times[BASELINE]["median"] / own["median"] for name, own in times.items()}


def summary(by_dim: Speeds) -> None:
    print("| sweep | dims to 128 | above | worst | dims that lose | of the floor from dim 64 |")
    print("| --- " * 6 + "|")
    for dtype in DTYPES:
        own = {dim: all_speeds[dtype] for dim, all_speeds in by_dim.items()}
        narrow, wide = (
            [x for dim, x in own.items() if (dim <= 128) == side] or [1] for side in (True, False)
        )
        of_floor = [x / by_dim[dim]["floor"] for dim, x in own.items() if dim >= 64] or [1]
        slowest = min(own, key=own.__getitem__)
        cells = (
            f"{geometric_mean(narrow):.2f}x",
            f"{geometric_mean(wide):.2f}x",
            f"{own[slowest]:.2f}x at {slowest}",
            str(sum(x < 1 for x in own.values())),
            f"{geometric_mean(of_floor):.0%}",
        )
        print(f"| {dtype} | {' | '.join(cells)} |")


def plot(by_dim: Speeds, path: Path) -> None:
    figure = Figure(layout="constrained", figsize=(8, 4))
    axes = figure.subplots()
    for name in ("floor", *DTYPES, BASELINE):
        axes.loglog(list(by_dim), [own[name] for own in by_dim.values()], ".", ms=3, label=name)
    axes.set(xlabel="dim", ylabel="speed of the update, over the baseline's")
    axes.legend()
    figure.savefig(path, dpi=80)


def main(library: str, dims: list[int], log_values: int, rounds: int, out: Path) -> None:
    rng = np.random.default_rng(0)
    pool = rng.random(1 << log_values, dtype=np.float32) + 0.1
    by_dim = {}
    for dim in dims:
        rows = min(1 << 20, len(pool) // dim)
        setting = Setting(Library(library), dim, rows, rounds, rng)
        by_dim[dim] = speeds(setting, pool[: rows * dim].reshape(rows, dim))
    summary(by_dim)
    out.mkdir(parents=True, exist_ok=True)
    (out / "sweep.json").write_text(json.dumps(by_dim))
    plot(by_dim, out / "sweep.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", required=True, help="the built libcontenders.so")
    parser.add_argument("--dims", type=int, nargs="+", default=range(1, 1025))
    parser.add_argument("--log-values", type=int, default=23, help="a table has 2^this values")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    main(**vars(parser.parse_args()))
