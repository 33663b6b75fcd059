"""Follows docs/tutorial.md in an empty folder, with whichever keyrow this Python has."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

FRACTION = r"\d\.\d+"


def test_the_tutorial_prints_what_it_shows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text().replace("8000", str(port))

    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)

    for source in blocks("python"):
        (tmp_path / re.match(r"# (\S+)", source)[1]).write_text(source)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-ec", "".join(blocks("sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "no_proxy": "*"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed, _ = shell.communicate(timeout=180)
        except BaseException:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    shown = "".join(blocks("text"))
    assert shell.returncode == 0
    assert re.split(FRACTION, printed) == re.split(FRACTION, shown)
    ours, theirs = ([*map(float, re.findall(FRACTION, text))] for text in (printed, shown))
    assert ours == pytest.approx(theirs, abs=0.05)
