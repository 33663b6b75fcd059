"""Time keyrow's own contenders of `make bench` on this build and on another, by turns."""

import argparse
import os
import subprocess
import sys
import sysconfig
import time
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

from peers import SETTLE

HERE = Path(__file__).parent
TOLERANCE = 0.05
# These would take minutes at full size, so their tables have 2^n times fewer rows.
SHRINK = {"stream": 2, "save": 3, "load": 3}


class Side:
    """A process that runs one build on the workloads of its own checkout."""

    def __init__(self, bench: Path, library: Path, site: Path | None = None) -> None:
        self.connection, theirs = Pipe()
        script: list[str | Path] = [HERE / "compare_side.py", str(theirs.fileno()), bench, library]
        # Without -S, an editable install would win over the other build's folder.
        path = {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"} if site else {}
        self._process = subprocess.Popen(
            [sys.executable, *(["-S"] if site else []), *script],
            pass_fds=[theirs.fileno()],
            env=os.environ | path,
        )
        theirs.close()
        self.package, self.workloads = self.connection.recv()

    def __del__(self) -> None:
        self.connection.close()
        self._process.wait()

    def ask(self, request: object) -> Any:
        self.connection.send(request)
        return self.connection.recv()


def compare(sides: list[Side], rounds: int, *case: object) -> dict[str, tuple[float, float]]:
    """Return each contender's time here over its time there, and the wider of their spreads."""
    for side in sides:
        side.connection.send(case)
    ours, theirs = (side.connection.recv() for side in sides)
    samples: list[list[dict[str, float]]] = [[], []]
    for turn in range(rounds + 1):
        for at in (turn % 2, 1 - turn % 2):
            time.sleep(SETTLE)
            samples[at].append(sides[at].ask("round"))
    for side in sides:
        side.ask("end")

    results = {}
    for name in filter(theirs.__contains__, ours):
        seconds = [[each[name] for each in own[1:]] for own in samples]  # Less the warm-up.
        low, median, high = np.percentile(seconds, (25, 50, 75), axis=1)
        results[name] = (median[0] / median[1], max((high - low) / median))
    return results


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the other build's source")
    parser.add_argument("site", type=Path, help="the folder that holds its Python package")
    parser.add_argument("contenders", type=Path, help="its libcontenders.so")
    parser.add_argument("--library", type=Path, required=True, help="this one's libcontenders.so")
    parser.add_argument("--workloads", nargs="+", help="by default all that both have")
    parser.add_argument("--dims", type=int, nargs="+", default=[8, 16, 64, 128])
    parser.add_argument("--log-rows", type=int, default=20, choices=range(16, 29), metavar="16..28")
    parser.add_argument("--rounds", type=int, default=7)
    return parser.parse_args()


def main() -> None:
    options = parse()
    ours = Side(HERE, options.library)
    theirs = Side(options.checkout / "bench", options.contenders, options.site)
    shared = [name for name in ours.workloads if name in theirs.workloads]
    if unknown := set(options.workloads or ()) - set(shared):
        sys.exit(f"Both builds have {' '.join(shared)}, but not {' '.join(unknown)}")

    print(f"The time of {ours.package} over that of {theirs.package}, with the spread.")
    print(f"Bold is slower by more than {TOLERANCE:.0%} and by more than the spread.\n")
    print(f"| workload | contender | {' | '.join(f'dim {dim}' for dim in options.dims)} |")
    print("| --- " * (len(options.dims) + 2) + "|")
    for workload in options.workloads or shared:
        rows = 1 << (options.log_rows - SHRINK.get(workload, 0))
        runs = [compare([ours, theirs], options.rounds, workload, d, rows) for d in options.dims]
        for name in runs[0]:
            cells = []
            for ratio, spread in (run[name] for run in runs):
                mark = "**" if ratio > 1 + max(TOLERANCE, spread) else ""
                cells.append(f"{mark}{ratio:.2f}{mark} ({spread:.0%})")
            print(f"| {workload} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
