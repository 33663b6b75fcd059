"""Times torch.compile's "keyrow" back end beside Inductor and eager PyTorch."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from fused_graphs import DOTS, OTHERS, ROWS, Case, Function
from harness import race

BACKENDS = ("keyrow", "inductor")


def step(fn: Function, floats: list[Tensor], seed: Tensor | None, ids: list[Tensor]) -> Any:
    """Return the output, or given the output's gradient, those of the inputs, once it is ready."""
    output = fn(*floats, *ids)
    result = output if seed is None else torch.autograd.grad(output, floats, seed)
    if output.is_cuda:
        torch.cuda.synchronize(output.device)
    return result


def measure(
    case: Case, trains: bool, rounds: int, device: str, pools: bool = False
) -> dict[str, float]:
    """Return each contender's median in milliseconds, and their widest relative spread.

    `pools` adds a sum of the same rows.
    """
    torch._dynamo.reset()
    floats, ids = case.floats(trains, device), case.draw(device)
    seed = torch.randn_like(case.fn(*floats, *ids)) if trains else None
    functions = {name: torch.compile(_copy(case.fn), backend=name) for name in BACKENDS}
    runs = {name: partial(step, fn, floats, seed) for name, fn in functions.items()}
    runs["eager"] = partial(step, case.fn, floats, seed)

    expected = runs["eager"](ids)
    for name in BACKENDS:
        for found, wanted in zip(*map(_as_tuple, (runs[name](ids), expected)), strict=True):
            error = (found - wanted).float().norm() / wanted.float().norm()
            assert error < max(1e-3, 4 * torch.finfo(case.dtype).eps), f"{name} is off by {error}"
    del expected

    start = time.perf_counter()
    runs["keyrow"](ids)
    calls = min(200, math.ceil(2e-3 / (time.perf_counter() - start)))
    if pools:
        pool = torch.compile(lambda table, ids: table[ids].sum(1), backend="keyrow")
        runs["plain pool"] = partial(step, pool, floats[:1], None)
    # Whichever ran after eager PyTorch would find the caches cold, and a tiny graph 6% slower.
    races = ({"eager": runs.pop("eager")}, runs)
    timings = [race(each, partial(case.draw, device), rounds, calls) for each in races]
    spread = max((t["q3"] - t["q1"]) / t["median"] for t in timings[1].values())
    return {name: t["median"] for name, t in (timings[1] | timings[0]).items()} | {"spread": spread}


def _copy(fn: Function) -> Function:
    # Dynamo keeps its entries on the code object, and each call would check the other's first.
    return FunctionType(fn.__code__.replace(), fn.__globals__)


def _as_tuple(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def first_calls(backend: str, names: list[str], device: str) -> dict[str, float]:
    """Return each graph's first call, in milliseconds. Only the first graph finds no cache."""
    times = {}
    torch.compile(lambda x: x + 1, backend="eager")(torch.zeros(1))  # Both pay for Dynamo's start.
    for name in names:
        case = (ROWS | OTHERS)[name]
        args = (*case.floats(False, device), *case.draw(device))
        start = time.perf_counter()
        torch.compile(case.fn, backend=backend)(*args)
        times[name] = (time.perf_counter() - start) * 1e3
    return times


def compile_times(names: list[str], device: str) -> dict[str, dict[str, float]]:
    times = {}
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory() as folder:
            caches = ("KEYROW_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")
            call = f"fused.first_calls({backend!r}, {names!r}, {device!r})"
            code = f"import fused, json; print(json.dumps({call}))"
            output = subprocess.check_output(
                [sys.executable, "-c", code],
                cwd=Path(__file__).parent,
                env=os.environ | dict.fromkeys(caches, folder),
            )
        times[backend] = json.loads(output)
    return {name: {backend: times[backend][name] for backend in BACKENDS} for name in names}


def table(title: str, rows: Any) -> dict[str, dict[str, float]]:
    """Print the rows as they come, and return them."""
    results: dict[str, dict[str, float]] = {}
    for name, times in rows:
        if not results:
            print(f"\n| {title}, ms | {' | '.join(times)} | Inductor / keyrow |")
            print("| --- " * (len(times) + 2) + "|")
        results[name] = times
        cells = " | ".join(
            f"{t:.0%}" if key == "spread" else f"{float(f'{t:.3g}'):g}" for key, t in times.items()
        )
        print(f"| {name} | {cells} | {times['inductor'] / times['keyrow']:.2f} |", flush=True)
    if results:
        mean = statistics.geometric_mean(t["inductor"] / t["keyrow"] for t in results.values())
        print(f"| geometric mean {'| ' * (len(times) + 1)}{mean:.2f} |")
    return results


def main() -> None:
    parts = ["rows", "others", "dots", "rows-training", "others-training", "compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}; all by default")
    parser.add_argument("--match", default="", help="only the graphs whose name has this text")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("build/bench/fused.json"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part named {unknown.pop()}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")

    results = {}
    for part in options.parts or parts:
        cases = OTHERS if part.startswith("others") else DOTS if part == "dots" else ROWS
        names = [name for name in cases if options.match in name]
        if part == "compile":
            results[part] = table("first call", compile_times(names, options.device).items())
        else:
            trains = part.endswith("training")
            rows = (
                (name, measure(cases[name], trains, options.rounds, options.device, part == "dots"))
                for name in names
            )
            results[part] = table(part, rows)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
