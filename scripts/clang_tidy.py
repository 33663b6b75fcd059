"""Run clang-tidy once on each of the project's C++ files in a build folder's compile commands."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

build = Path(sys.argv[1])
tracked = subprocess.check_output(
    ["git", "ls-files", "-co", "--exclude-standard", "*.cpp", "*.cu"], text=True
)
ours = {str(Path(name).resolve()) for name in tracked.splitlines()}

# A kernel is compiled once for each instruction set. One of those is enough here. A GPU's kernels
# are read as the test harness builds them, because Clang does not take nvcc's flags.
commands = json.loads((build / "compile_commands.json").read_text())
commands = [command for command in commands if "nvcc" not in command["command"].split()[0]]
first = {command["file"]: command for command in reversed(commands) if command["file"] in ours}
database = build / "tidy"
database.mkdir(exist_ok=True)
(database / "compile_commands.json").write_text(json.dumps(list(first.values())))

# PyPI's clang-tidy has no omp.h. GCC's serves, less one attribute form that Clang lacks.
headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
omp = [f"--extra-arg=-idirafter{headers}", "--extra-arg=-D__malloc__(...)="]


def passes(file: str) -> bool:
    done = subprocess.run(
        ["clang-tidy", "--quiet", "-p", database, *omp, file], capture_output=True, text=True
    )
    if done.returncode:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


with ThreadPoolExecutor(os.cpu_count()) as pool:
    results = list(pool.map(passes, first))
print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
sys.exit(not all(results))
