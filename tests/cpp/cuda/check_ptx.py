"""Checks the table's kernels as nvcc left them: wide accesses are wide, and little spills."""

import os
import re
import subprocess
import sys
from pathlib import Path

# Four blocks of 256 threads then fit a multiprocessor, and their stacks its cache.
MOST_REGISTERS, MOST_STACK_BYTES = 64, 64


def access_sizes(body, kind, space):
    accesses = re.findall(rf"\b{kind}{space}(?:\.wb|\.nc)?(?:\.v(\d))?\.[bfus](\d+)\s", body)
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in accesses]


def check_walks_rows(name, body):
    """One kernel has the code of the widths 1, 2 and 4, on 32-bit and on 16-bit rows."""
    for kind in ("ld", "st"):
        sizes = access_sizes(body, kind, r"\.global")
        assert {8, 16} <= set(sizes), f"{name} has no wide {kind}: {set(sizes)}"
        generic = set(access_sizes(body, kind, ""))
        assert not generic & {2, 16}, f"{name} has a generic {kind} of a row: {generic}"

    # Each place in the source that stores a piece appears once for each width and type, so a wide
    # store that was split up would upset these ratios.
    count = access_sizes(body, "st", r"\.global").count
    # Eight bytes are two of float32 or four of 16 bits.
    assert count(8) == count(16) + count(2), f"{name} splits its wide stores"


ptxas, folder = sys.argv[1:]
kernels, wide = 0, 0
for file in Path(folder).glob("*.ptx"):
    if file.name.startswith("cub"):
        continue
    text = file.read_text()
    target = re.search(r"^\.target (\w+)", text, re.M)[1]
    command = [ptxas, "--verbose", f"--gpu-name={target}", file, "--output-file", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for name, local, registers in re.findall(r"properties for (\S+)\n(.*)\n.*Used (\d+)", report):
        kernels += 1
        assert int(local.split()[0]) <= MOST_STACK_BYTES, f"{name}: {local}"
        assert int(registers) <= MOST_REGISTERS, f"{name} takes {registers} registers"

    for body in text.split(".entry ")[1:]:
        name = body[: body.index("(")]
        assert not re.search(r"\b(atom|red)\.\S*f(16|32|64)", body), f"{name} has a float atomic"
        assert not re.search(r"\.(approx|full|ftz)\.", body), f"{name} rounds unlike the CPU"
        assert not re.search(r"\bcall\b", body), f"{name} calls a function"
        if re.search(r"MoveRows|SumRuns|StepRows", name):
            wide += 1
            check_walks_rows(name, body)

assert wide == 2 + 7, f"found {wide} wide kernels"
assert kernels > wide, f"ptxas reported {kernels} kernels"
print(f"{kernels} kernels fit their registers, and {wide} wide ones have wide accesses")
