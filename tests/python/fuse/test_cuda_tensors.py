"""CUDA tensors: fake ones on any machine, and real ones where there is a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import keyrow.nn  # noqa: F401  (It defines operators.)
from keyrow.fuse import _backend

HERE = Path(__file__).parent


def kernels_of(fn, *layouts):
    """Trace `fn` on fake tensors, and return the devices of each kernel's inputs and results."""
    devices = []

    def make_call(graph, kernel, inputs):
        def run(*tensors):
            outputs = torch.ops.keyrow.fused(*kernel.key, tensors)
            devices.append({str(x.device) for x in (*tensors, *outputs)})
            return outputs

        return graph.call_function(run, tuple(inputs))

    def backend(module, example_inputs):
        return (_backend.rewrite(module, "staged", make_call, make_call) or module).forward

    with FakeTensorMode():
        args = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in layouts]
        torch.compile(fn, backend=backend, fullgraph=True)(*args)
    return devices


TABLE = ((9, 8), torch.float32, "cuda:0")


def test_a_kernel_and_its_sizes_stay_on_the_gpu():
    def fn(table, ids):
        rows = torch.nn.functional.embedding(ids, table)
        return torch.sum(torch.mul(rows, torch.arange(8, device=ids.device)), 1)

    assert kernels_of(fn, TABLE, ((4, 3), torch.int64, "cuda:0")) == [{"cuda:0"}]


def test_no_kernel_spans_two_devices():
    def fn(table, ids, scales, which):
        scale = torch.sum(torch.index_select(scales, 0, which))
        return torch.mul(torch.index_select(table, 0, ids), scale)

    on_cpu = [((5,), torch.float32, "cpu"), ((2,), torch.int64, "cpu")]
    found = kernels_of(fn, TABLE, ((4,), torch.int64, "cuda:0"), *on_cpu)
    assert found == [{"cpu"}, {"cuda:0"}]


def test_a_lookup_gives_rows_on_the_gpu_and_a_ticket_on_the_cpu():
    with FakeTensorMode():
        token = torch.empty(2, dtype=torch.int64)
        keys = torch.empty(4, dtype=torch.int64, device="cuda:0")
        plan = "8 float32 True None True False False True"
        results = torch.ops.keyrow.read([token], [keys], plan, False, [], "", "", [True])
    assert [x.device.type for x in results] == ["cuda", "cpu"]


@pytest.mark.parametrize("name", ["run", "read", "read_backward"])
def test_cuda_graphs_leave_the_operators_out(name):
    operator = getattr(torch.ops.keyrow, name).default
    assert torch.Tag.cudagraph_unsafe in operator.tags
    assert operator.has_kernel_for_dispatch_key(torch.DispatchKey.CUDA)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", ["regressions", "random", "backend", "tables", "sequences"])
def test_passes_on_a_real_gpu(name):
    command = [sys.executable, "-m", "pytest", "-p", "gpu_tensors", HERE / f"test_{name}.py"]
    path = os.pathsep.join([str(HERE), *sys.path])
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
