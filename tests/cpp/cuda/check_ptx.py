"""Checks the table's kernels as nvcc left them: wide accesses are wide, and nothing spills."""

import os
import re
import subprocess
import sys
from pathlib import Path

ptxas, folder = sys.argv[1:]
kernels, wide = 0, 0
for file in Path(folder).glob("*.ptx"):
    if file.name.startswith("driver"):  # CUB's kernels.
        continue
    text = file.read_text()
    target = re.search(r"^\.target (\w+)", text, re.M)[1]
    command = [ptxas, "--verbose", f"--gpu-name={target}", file, "--output-file", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for name, local in re.findall(r"Function properties for (\S+)\n(.*)", report):
        assert set(re.findall(r"\d+", local)) == {"0"}, f"{name}: {local}"

    for body in text.split(".entry ")[1:]:
        kernels += 1
        name = body[: body.index("(")]
        assert not re.search(r"\b(atom|red)\.\S*f(16|32|64)", body), f"{name} has a float atomic"
        assert not re.search(r"\.(approx|full|ftz)\.", body), f"{name} rounds unlike the CPU"
        if not (found := re.search(r"(Copy|SumRuns|Sum|Max|Update)ILi([248])E", name)):
            continue
        wide += 1
        width = int(found[2])
        for kind in ("ld", "st"):
            accesses = re.findall(rf"\b{kind}\.global\S*?(?:\.v(\d))?\.[bfus](\d+)\s", body)
            sizes = [int(lanes or 1) * int(bits) // 8 for lanes, bits in accesses]
            # A piece of float32, and where 16-bit rows are read or written, a piece of those.
            assert min(16, 4 * width) in sizes, f"{name} has no wide {kind}: {set(sizes)}"
            assert min(sizes) > 2, f"{name} has a {kind} of one 16-bit element"
            # Rows are all that these kernels store, but for the update's 8-byte word of flags.
            if kind == "st":
                narrow = [size for size in sizes if size < 2 * width]
                assert len(narrow) <= (found[1] == "Update"), f"{name} stores {narrow} bytes"

assert wide == 3 * 10, f"found {wide} wide kernels"
print(f"{kernels} kernels use no local memory, and {wide} wide ones have wide accesses")
