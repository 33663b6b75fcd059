"""Past a limit comes a refusal, in a process that has too little memory to try."""

import json

import pytest

from helpers import LIMIT_ADDRESS_SPACE, run_python

REFUSE = """
table = keyrow.Table(64, optimizer=keyrow.SGD())
allow(64 << 20)
for call in {calls}:
    try:
        print("no error", eval(call))
    except ValueError as error:
        print(error)
assert len(table) == table.step_count == 0
"""


def assert_refused(setup, calls):
    code = LIMIT_ADDRESS_SPACE + setup + REFUSE.format(calls=list(calls))
    for words, message in zip(calls.values(), run_python(code).splitlines(), strict=True):
        assert words in message


def test_dim_and_rows():
    assert_refused(
        "",
        {
            "keyrow.Table(16385)": "dim must be from 1 to 16384",
            "keyrow.Table(2**40, capacity=10**6)": "dim must be from 1 to 16384",
            "keyrow.Table(8, capacity=2**32 - 1)": "to 4294967294",
            "keyrow.Table(8, max_rows=2**32 - 1)": "to 4294967294",
            "keyrow.ascend.to_buckets(table, 2**32 + 1)": "at most 2^32",
        },
    )


@pytest.mark.parametrize(
    "setup",
    [
        "huge = np.broadcast_to(np.int32(7), 2**31)",
        "huge = range(2**31)",
        "import torch; huge = torch.tensor(7).expand(2**31); bag = keyrow.nn.EmbeddingBag(8)",
    ],
)
def test_batch(setup):
    calls = ["table.lookup(huge)", "table.pool(huge, [0])", "table.pool([], huge)"]
    calls += ["table.contains(huge)", "table.erase(huge)", "table.apply(huge, [])"]
    calls += ["bag(huge.view(2**16, -1))"] * ("bag" in setup)
    assert_refused(setup, dict.fromkeys(calls, "at most 2147483647"))


def test_header(tmp_path):
    header = json.dumps({"__metadata__": {"keyrow_version": "1"}}).encode()
    calls = {}
    for length in (2**16 + 1, 2**32):
        with open(path := tmp_path / str(length), "wb") as file:
            file.write(length.to_bytes(8, "little") + header)
            file.truncate(8 + length)
        calls[f"keyrow.Table.load({str(path)!r})"] = "is not a keyrow checkpoint"
    assert_refused("", calls)
