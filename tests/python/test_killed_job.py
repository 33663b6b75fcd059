"""A job on two hosts is killed at random moments, and ends as one that never stopped.

The hosts are network namespaces inside a user namespace, so no root is needed. `make test-long`
runs this. It needs `ip`, `unshare` and `nsenter`.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import torch

KILLS = int(os.environ.get("KEYROW_JOB_KILLS", 0))
ADDRESSES = ("10.0.0.1", "10.0.0.2")
ENVIRONMENT = os.environ | {
    "GLOO_SOCKET_IFNAME": "wire",
    "OMP_NUM_THREADS": "1",
    # Else restarted workers find the addresses of the dead ones in torchrun's store.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}

pytestmark = pytest.mark.skipif(not KILLS, reason="set KEYROW_JOB_KILLS, as make test-long does")


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def hosts():
    """Yields, for each host, the words that run a command on it."""
    with ExitStack() as stack:
        entries, maker = [], ["unshare", "--map-root-user", "--net"]
        for _ in ADDRESSES:
            holder = [*maker, "sh", "-c", "echo ready; exec sleep infinity"]
            process = stack.enter_context(started(holder, stdout=subprocess.PIPE))
            assert process.stdout.readline() == b"ready\n"
            entry = ["nsenter", f"-t{process.pid}", "--user", "--net", "--preserve-credentials"]
            entries.append(entry)
            maker = [*entry, "unshare", "--net"]
        wire = f"ip link add name wire type veth peer name wire netns {process.pid}"
        subprocess.check_call([*entries[0], *wire.split()])
        for entry, address in zip(entries, ADDRESSES, strict=True):
            for words in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up"):
                subprocess.check_call([*entry, "ip", *words.split()])
        yield entries


@contextmanager
def job(hosts, folder, *arguments):
    folder.mkdir()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--rdzv-backend=c10d"]
    torchrun += [f"--rdzv-endpoint={ADDRESSES[0]}:29400", f"--max-restarts={3 * KILLS}"]
    script = [Path(__file__).with_name("killed_job.py"), folder, *map(str, arguments)]
    with ExitStack() as stack:
        agents = []
        for host, address in zip(hosts, ADDRESSES, strict=True):
            own = [f"--local-addr={address}", f"--rdzv-conf=is_host={address == ADDRESSES[0]}"]
            command = [*host, *torchrun, *own, *script]
            agents.append(stack.enter_context(started(command, env=ENVIRONMENT)))
        yield
        assert [agent.wait(300) for agent in agents] == [0, 0]


def new_workers(folder):
    """Waits until both workers train, and returns their process ids."""
    deadline = time.monotonic() + 300
    while len(marks := list(folder.glob("training-*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for mark in marks:
        mark.unlink()
    return [int(mark.name.removeprefix("training-")) for mark in marks]


def test_a_killed_job_ends_with_the_same_bits(hosts, tmp_path, rng):
    killed, steady = tmp_path / "killed", tmp_path / "steady"
    victims = []
    with job(hosts, killed):
        for _ in range(KILLS):
            victims.append(int(rng.choice(new_workers(killed))))
            time.sleep(rng.uniform(0.2, 1.5))
            os.kill(victims[-1], signal.SIGKILL)
        new_workers(killed)
        (killed / "stop").touch()
    results = [torch.load(killed / f"result-{rank}") for rank in range(2)]
    in_saves = sum((killed / f"saving-{victim}").exists() for victim in victims)
    print(f"{results[0][0]} steps, {KILLS} kills, {in_saves} of them in a save")
    assert in_saves > 0
    assert results[0][0] > KILLS

    with job(hosts, steady, results[0][0]):
        pass
    assert results == [torch.load(steady / f"result-{rank}") for rank in range(2)]
