"""Imports, instruction sets, memory limits, forks and signals, each in a process of its own."""

import ast
import platform
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import LIMIT_ADDRESS_SPACE, run_python

ROOT = Path(__file__).parents[2]
PAGES = [
    str(page.relative_to(ROOT))
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    if "```python" in page.read_text() and page.name != "tutorial.md"  # That has a test of its own.
]


def test_numpy_use_does_not_import_pytorch():
    code = "import sys, keyrow; keyrow.Table(2).lookup([1]); print('torch' in sys.modules)"
    assert run_python(code) == "False\n"


def test_training_does_not_import_the_fuser():
    code = """
        import sys, torch, keyrow
        module = keyrow.nn.Embedding(2)
        for run in (module, torch.compile(module, backend="eager", fullgraph=True)):
            run(torch.arange(3)).sum().backward()
        keyrow.optim.SGD(module.parameters()).step()
        print(module.table.step_count, "keyrow.fuse" in sys.modules)
    """
    assert run_python(code) == "1 False\n"


def test_one_module_has_all_uses_of_pytorchs_private_names():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    files = [path for path in (ROOT / "python/keyrow").rglob("*.py") if path.name != "_torch.py"]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    used, defined = set(), set()
    for node in nodes:
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store()) | ast.FunctionDef(name=name):
                defined.add(name)
            case ast.ClassDef(body=body):
                for line in body:
                    targets = getattr(line, "targets", [getattr(line, "target", None)])
                    defined.update(target.id for target in targets if target)
            case ast.Attribute(attr=name) | ast.Call(ast.Name(), [_, ast.Constant(str(name)), *_]):
                used.add(name)
            case ast.ImportFrom(module=module, names=names) if module.startswith("torch"):
                used.update(module.split("."), (alias.name for alias in names))
            case ast.Import(names=names):
                used.update(part for alias in names for part in alias.name.split("."))
    layer = torch.nn.Linear(1, 1)
    theirs = {*dir(layer), *dir(layer.weight), *dir(torch.optim.SGD(layer.parameters()))}
    assert set(filter(is_private, (used - defined) | (defined & theirs))) == set()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs two instruction sets")
def test_instruction_sets_agree(tmp_path):
    code = """
        import sys, numpy as np, keyrow
        table = keyrow.Table(43, optimizer=keyrow.AdamW(lr=1e-4))
        keys = np.arange(3000) % 1000
        first = table.lookup(keys)
        table.apply(keys, np.random.default_rng(0).random((3000, 43)))
        np.save(sys.argv[1], [first, table.lookup(keys)])
        print(keyrow.instruction_set())
    """
    run_python(code, tmp_path / "best.npy")
    assert run_python(code, tmp_path / "sse4.npy", KEYROW_ISA="sse4") == "sse4\n"
    best, sse4 = np.load(tmp_path / "best.npy"), np.load(tmp_path / "sse4.npy")
    np.testing.assert_allclose(sse4[0], best[0], rtol=1e-6)
    np.testing.assert_allclose(sse4[1], best[1], rtol=1e-6, atol=1e-9)
    with pytest.raises(AssertionError, match="KEYROW_ISA"):
        run_python(code, tmp_path / "none.npy", KEYROW_ISA="mmx")


def test_500_tables_fit_in_a_small_address_space():
    code = """
allow(256 << 20)
tables = [keyrow.Table(64, optimizer=keyrow.AdamW()) for _ in range(500)]
for table in tables:
    table.apply(np.arange(100), table.lookup(np.arange(100)))
print(sum(map(len, tables)))
"""
    assert run_python(LIMIT_ADDRESS_SPACE + code) == "50000\n"


def test_running_out_of_memory_at_any_point_changes_nothing():
    code = """
table = keyrow.Table(256, optimizer=keyrow.AdamW())
old, new = np.arange(1000), np.arange(100_000)
rows = table.lookup(old)
for refusals, megabytes in enumerate([0, 1, 2, 4, 8, 16, 50, 150, 2000]):
    allow(megabytes << 20)
    try:
        table.pool(new, [0, len(new)])
        break
    except MemoryError as error:
        allow(1 << 32)
        assert "out of memory" in str(error)
        assert len(table) == table.contains(new).sum() == 1000
        assert (table.lookup(old) == rows).all()
assert (table.lookup(new[::99]) == keyrow.Table(256).lookup(new[::99])).all()
try:
    keyrow.Table(16384, capacity=10**7)
except MemoryError:
    print(refusals, len(table))
"""
    assert run_python(LIMIT_ADDRESS_SPACE + code) == "8 100000\n"


def test_a_step_that_runs_out_of_memory_in_a_later_table_changes_no_table():
    code = """
import torch
torch.set_num_threads(1)
tables = [keyrow.nn.Embedding(dim, init=keyrow.Constant(1)) for dim in (2, 1024)]
tables[1].table.lookup(np.arange(30_000))
def step(optimizer):
    sum(table(torch.arange(3)).sum() for table in tables).backward()
    optimizer.step()
handles = [table.weight for table in tables]
step(keyrow.optim.SGD(handles, lr=0.5))
second = keyrow.optim.AdamW(handles, amsgrad=True)
allow(32 << 20)
try:
    step(second)
except MemoryError:
    for each in (module.table for module in tables):
        print(each.step_count, each.optimizer.kind, each.lookup([1])[0, 0])
"""
    assert run_python(LIMIT_ADDRESS_SPACE + code) == "1 sgd 0.5\n" * 2


def test_growth_peaks_under_96_extra_bytes_a_row():
    # One row past a doubling of the index is the worst moment.
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    assert 0 < float(run_python(code, ROOT / "bench/memory.py", 8, (3 << 20) + 1)) <= 96


def test_a_child_forked_while_a_thread_trains_gets_a_whole_working_table():
    code = """
        import os, signal, threading, numpy as np, keyrow
        keyrow.set_num_threads(2)
        table = keyrow.Table(16, init=keyrow.Constant(1), optimizer=keyrow.AdamW())
        keys = np.arange(100_000)
        grads = table.lookup(keys)
        done = threading.Event()
        def train():
            while not done.is_set():
                table.apply(keys, grads)
        threading.Thread(target=train).start()
        statuses = set()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                table.apply(keys, grads)
                os._exit(int(np.ptp(table.lookup(keys)) != 0))
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        print(statuses)
    """
    assert run_python(code) == "{0}\n"


def test_a_child_forked_after_training_trains_and_saves_as_its_parent_does(tmp_path):
    code = """
        import os, signal, sys, torch, keyrow
        torch.set_num_threads(2)
        bag = keyrow.nn.EmbeddingBag(16)
        optimizer = keyrow.optim.AdamW(bag.parameters())
        ids, grads = torch.arange(100_000).view(-1, 100), torch.randn(1000, 16)
        def train(name):
            bag(ids).backward(grads)
            optimizer.step()
            optimizer.zero_grad()
            bag.table.save(os.path.join(sys.argv[1], name))
        train("first")
        if (child := os.fork()) == 0:
            signal.alarm(20)
            train("child")
            os._exit(0)
        train("parent")
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, tmp_path) == "0\n"
    assert (tmp_path / "child").read_bytes() == (tmp_path / "parent").read_bytes()


def test_a_child_that_was_forked_after_pytorch_ran_threads_may_import_keyrow():
    code = """
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).sin()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import numpy as np, keyrow
            os._exit(len(keyrow.Table(16).lookup(np.arange(200_000))) != 200_000)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == "0\n"


def test_a_new_thread_keeps_to_pytorchs_number_of_threads():
    code = """
        import os, numpy as np, torch, keyrow
        from concurrent.futures import ThreadPoolExecutor
        torch.set_num_threads(1)
        def threads_started():
            before = len(os.listdir("/proc/self/task"))
            keyrow.Table(16).lookup(np.arange(200_000))
            return len(os.listdir("/proc/self/task")) - before
        for call in (keyrow.get_num_threads, threads_started):
            with ThreadPoolExecutor(1) as pool:
                print(pool.submit(call).result())
    """
    assert run_python(code, OMP_NUM_THREADS="4") == "1\n0\n"


def test_an_interrupted_call_happens_wholly_or_not_at_all(tmp_path):
    code = """
        import os, signal, sys, numpy as np, keyrow
        os.chdir(sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        table = keyrow.Table(32, init=keyrow.Constant(0), optimizer=keyrow.SGD(lr=1))
        keys = np.arange(200_000)
        grads = table.lookup(keys) - 1
        table.save("base")
        calls = (
            lambda: table.apply(keys, grads),
            lambda: (table.lookup(~keys), table.erase(~keys)),
            lambda: table.save("base"),
            lambda: keyrow.Table.load("base"),
        )
        for number, call in enumerate(calls * 3):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + 0.007 * number)
                while True:
                    call()
            except KeyboardInterrupt:
                for each in (table, keyrow.Table.load("base")):
                    assert len(each) in (len(keys), 2 * len(keys))
                    assert (each.lookup(keys, insert=False) == each.step_count).all()
        print(os.listdir())
    """
    assert run_python(code, tmp_path) == "['base']\n"


def test_the_demo_learns_as_well_as_its_twin():
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(1))"
    output = run_python(code, ROOT / "examples/movielens.py", "--all-dtypes")
    ours, *narrow, theirs = map(float, re.findall(r"RMSE (\S+)", output))
    assert ours < 0.92
    assert ours == pytest.approx(theirs, abs=0.015)
    assert narrow == pytest.approx([ours] * 4, abs=0.005)


@pytest.mark.parametrize("page", PAGES)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    lone_rank = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    run_python("\n".join(blocks), GLOO_SOCKET_IFNAME="lo", **lone_rank)


def test_large_results_share_their_pages_once_they_repeat():
    code = """
        import re, numpy as np, keyrow
        def resident_and_offered():
            sizes = dict(re.findall(r"(\\w+): +(\\d+) kB", open("/proc/self/smaps_rollup").read()))
            return np.array([int(sizes[name]) >> 10 for name in ("Anonymous", "LazyFree")])
        table = keyrow.Table(1024)
        table.assign(np.arange(7), np.arange(7.0).repeat(1024).reshape(7, -1))
        def read(megabytes):
            keys = np.arange(megabytes << 8) * megabytes % 7
            rows = table.lookup(keys)
            assert (rows.min(1) == keys).all() and (rows.max(1) == keys).all()
            return rows
        start = resident_and_offered()
        read(100)
        assert (resident_and_offered() - start)[0] < 40, "a lone result leaves nothing"
        for megabytes in (101, 66, 128):
            read(megabytes)
        assert (resident_and_offered() - start)[1] > 64, "the kernel may have the spare back"
        rows = read(127)
        assert (resident_and_offered() - start)[0] < 190, "the result is in the spare"
    """
    run_python(code)
