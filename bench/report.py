"""Prints and plots the timings of a workload."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from harness import Timings
from native import HASHED_PEERS

ByDim = dict[int, Timings]


def table(workload: str, by_dim: ByDim) -> str:
    """Return a Markdown table of medians, with each contender's time as a multiple of keyrow's."""
    runs = list(by_dim.values())
    medians = {name: [run[name]["median"] for run in runs] for name in runs[0]}
    if peers := [medians[name] for name in HASHED_PEERS if name in medians]:
        medians["fastest hashed peer"] = [min(times) for times in zip(*peers, strict=True)]
    ours = next(name for name in medians if name.startswith("keyrow"))

    lines = [
        [f"{workload}, ms", *(f"dim {dim}" for dim in by_dim), "spread", f"ratio to {ours}"],
        ["---"] * (len(runs) + 3),
    ]
    for name in sorted(medians, key=lambda name: not name.startswith("keyrow")):
        ratio = geometric_mean(medians[name]) / geometric_mean(medians[ours])
        spreads = [(r[name]["q3"] - r[name]["q1"]) / r[name]["median"] for r in runs if name in r]
        spread = f"{max(spreads):.0%}" if spreads else ""
        times = [f"{ms:.3g}" if ms < 100 else f"{ms:.0f}" for ms in medians[name]]
        lines.append([name, *times, spread, f"{ratio:.2f}"])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def plot(workload: str, by_dim: ByDim, path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name in next(iter(by_dim.values())):
        medians = [timings[name]["median"] for timings in by_dim.values()]
        axes.loglog(list(by_dim), medians, "o-" if "keyrow" in name else ".--", label=name)
    axes.set(title=workload, xlabel="dim", ylabel="milliseconds (lower is better)")
    axes.set_xticks(list(by_dim), [str(dim) for dim in by_dim])
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside right upper")
    figure.savefig(path)
