"""Lightning, Accelerate and FSDP2 train on two processes, resume on three, and match one."""

import os
import socket
import subprocess
import sys

import pytest
import torch

import framework_ranks
import keyrow
from framework_ranks import BATCH, IDS, Model, train


def run_epoch(folder, epoch, ranks):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    processes = [
        subprocess.Popen(
            [sys.executable, framework_ranks.__file__, folder, str(epoch)],
            env=shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


def test_each_resumes_on_another_number_of_processes(tmp_path):
    run_epoch(tmp_path, 0, ranks=2)
    run_epoch(tmp_path, 1, ranks=3)
    twin = Model()
    train(twin, twin.configure_optimizers(), IDS.repeat(2, 1).split(BATCH))
    for folder in ("with_lightning/last.ckpt", "with_accelerate", "with_fsdp"):
        keyrow.distributed.load(tmp_path / folder, model := Model(seed=9))
        assert len(model.bag.table) == len(twin.bag.table)
        torch.testing.assert_close(model.bag.table.lookup(IDS), twin.bag.table.lookup(IDS))
        torch.testing.assert_close(model.head.state_dict(), twin.head.state_dict())
    assert torch.load(tmp_path / "with_lightning/loss-2") == pytest.approx(twin(IDS).item())
