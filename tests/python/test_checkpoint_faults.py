"""Saves that are killed, interrupted or out of room, each in a process of its own."""

import os
import pty
import signal
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

import keyrow
from helpers import run_python

TABLE = """
import os, resource, sys, numpy as np, keyrow
os.chdir(sys.argv[1])
table = keyrow.Table(256, optimizer=keyrow.SGD(lr=1), init=keyrow.Constant(0))
keys = np.arange(int(sys.argv[2]))
for part in np.array_split(keys, 50):
    table.lookup(part)
"""
KEEP_SAVING = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
grads = table.lookup(keys) - 1
start = time.monotonic()
table.save("base")
print(time.monotonic() - start, flush=True)
while True:
    table.apply(keys, grads)
    table.save("base")
"""
NO_ROOM = """
import tempfile
table.save("base")
table.apply(keys, table.lookup(keys) - 1)
{fill}
for save, name in ((table.save, "base"), (table.save_delta, "delta")):
    try:
        save(name)
    except OSError as error:
        print(error.strerror, os.listdir())
{free}
table.save_delta("delta")
assert (keyrow.Table.load("base").lookup(keys) == 0).all()
assert (keyrow.Table.load("base", "delta").lookup(keys) == 1).all()
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_save_that_is_stopped_leaves_the_last_file_whole(stop, tmp_path, rng):
    for _ in range(int(os.environ.get("KEYROW_KILLS", 4)) if stop == signal.SIGKILL else 4):
        command = [sys.executable, "-c", TABLE + KEEP_SAVING, tmp_path, "20000"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            seconds = float(child.stdout.readline())
            while not (tmp_path / "base.partial").exists():
                assert child.poll() is None
            time.sleep(rng.random() * 1.2 * seconds)
            child.send_signal(stop)
        table = keyrow.Table.load(tmp_path / "base")
        assert (table.lookup(np.arange(20_000)) == table.step_count).all()
        allowed = {"base", "base.partial"} if stop == signal.SIGKILL else {"base"}
        assert set(os.listdir(tmp_path)) <= allowed


def test_a_file_size_limit_loses_nothing(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, -1))"
    code = TABLE + NO_ROOM.format(fill=limit.format(1 << 20), free=limit.format(-1))
    assert run_python(code, tmp_path, 5000) == "File too large ['base']\n" * 2


def test_a_full_disk_loses_nothing(tmp_path):
    mount = 'mount -t tmpfs -o size=16m none "$0" && "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    fill = "other = tempfile.TemporaryFile(dir='.'); other.write(bytes(9 << 20))"
    code = TABLE + NO_ROOM.format(fill=fill, free="other.close()")
    output = subprocess.check_output([*on_small_disk, sys.executable, "-c", code, tmp_path, "5000"])
    assert output == b"No space left on device ['base']\n" * 2


def test_a_save_streams(tmp_path):
    code = """
table.erase(keys[::7])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
keyrow.set_num_threads(64)
table.save("base")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(run_python(TABLE + code, tmp_path, 200_000)) < 64 << 10


def test_a_long_call_shows_progress_on_a_terminal_only(tmp_path):
    # The save lasts because it waits for its turn at the file.
    code = """
import fcntl, threading
turn = open("base.partial", "w")
fcntl.flock(turn, fcntl.LOCK_EX)
threading.Timer(1, turn.close).start()
table.save("base")
"""
    command = [sys.executable, "-c", TABLE + code, tmp_path, "50"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command, stderr=terminal, check=True)
    os.close(terminal)
    assert b"Saving base" in os.read(screen, 4096)
    os.close(screen)
