"""The kernel cache, with a compiler that logs each start."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

import keyrow
from keyrow.fuse._native import Graph, Program, Template

GRAPH = """
%0 = input float32[s0]
%1 = input int64[s1]
%2 = gather float32[s1] %0 %1 axes(-1)
return %2
"""


def run():
    program = Program(Graph.parse(GRAPH), Template.cheapest, keyrow.get_include())
    assert program(torch.tensor([5.0, 6.0]), torch.tensor([1, 1, 0]))[0].tolist() == [6, 6, 5]


def replace(path, content):
    path.unlink()  # This process may have the old file mapped.
    path.write_bytes(content)


def test_builds_once_and_mends_itself(tmp_path, monkeypatch):
    cache, log, compiler = tmp_path / "a b;$(c)" / "cache", tmp_path / "log", tmp_path / "cxx"
    compiler.write_text(f'#!/bin/sh\necho >> {log}\nexec {shutil.which("c++")} "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("KEYROW_CACHE_DIR", str(cache))
    monkeypatch.setenv("CXX", str(compiler))

    def starts():
        log.write_text("")
        run()
        return len(log.read_text())

    assert (starts(), starts()) == (2, 0)
    assert cache.stat().st_mode & 0o777 == 0o700
    (library,) = cache.glob("*.so")
    whole = library.read_bytes()
    for damaged in (b"", whole[:5000], whole[:4100] + b"\xff" * 8 + whole[4108:]):
        replace(library, damaged)
        assert (starts(), starts()) == (1, 0)

    (header,) = cache.glob("*.gch")
    replace(header, header.read_bytes()[:100_000])
    library.unlink()
    run()
    assert not list(cache.glob("draft*"))


def test_the_entry_point_needs_no_import():
    code = """if True:
        import sys, torch
        assert "keyrow" not in sys.modules
        rows = torch.compile(lambda t, i: t[i].sum(1), backend="keyrow")
        assert rows(torch.ones(4, 2), torch.tensor([[0, 3, 1]])).tolist() == [[3, 3]]
        assert "torch._inductor.compile_fx" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(RuntimeError, match=r"no C\+\+ compiler on PATH.*install"):
        run()


def test_a_failing_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYROW_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "c++ -fno-such-flag")
    with pytest.raises(RuntimeError, match=r"(?s)could not build a kernel.*no-such-flag"):
        run()


def test_a_folder_that_others_can_write_is_refused(tmp_path, monkeypatch):
    os.chmod(tmp_path, 0o777)
    monkeypatch.setenv("KEYROW_CACHE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError, match="only you can write to"):
        run()
