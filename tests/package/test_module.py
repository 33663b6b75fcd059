"""The installed module brings its own C++ run time, and keeps it to itself."""

import re
import subprocess
import sys

import pytest

from keyrow import _core

# Each library throws and catches in C++, and keyrow also uses threads, streams and files.
USE = """
import sys, {order}
import pytest

table = keyrow.Table(8, init=keyrow.Constant(2))
keys = torch.arange(100_000)
assert table.lookup(keys).sum() == 1_600_000
table.save(sys.argv[1])
assert len(keyrow.Table.load(sys.argv[1])) == 100_000
with pytest.raises(ValueError, match="offsets must start at 0, got 1"):
    table.pool(keys, torch.tensor([1, 100_000]))
with pytest.raises(RuntimeError, match="is invalid for input of size 100000"):
    keys.view(7)
with pytest.raises(pyarrow.ArrowInvalid, match="Integer value 300 not in range"):
    pyarrow.array([300]).cast("int8")
"""


def output(*command):
    return subprocess.check_output([*command, _core.__file__], text=True)


def test_it_exports_its_entry_point_alone():
    symbols = output("nm", "--dynamic", "--defined-only", "--format=just-symbols")
    assert symbols.split() == ["PyInit__core"]


def test_it_shares_openmp_but_not_the_cpp_run_time():
    needs = output("readelf", "--dynamic")
    assert "libgomp.so" in needs
    assert "libstdc++" not in needs


def test_an_old_libgcc_serves_it():
    majors = re.findall(r"@GCC_(\d+)", output("nm", "--dynamic", "--undefined-only"))
    assert max(map(int, majors)) <= 7


@pytest.mark.parametrize(
    "order", ["keyrow, torch, pyarrow", "torch, pyarrow, keyrow", "pyarrow, keyrow, torch"]
)
def test_any_library_may_come_first(order, tmp_path):
    subprocess.run([sys.executable, "-c", USE.format(order=order), tmp_path / "table"], check=True)
