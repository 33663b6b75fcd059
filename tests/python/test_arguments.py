"""Each form of good input gives the same result. Bad input is named, and changes nothing."""

import numpy as np
import pytest
import torch

import keyrow
from helpers import contents

KEYS = np.array([[1, 2, 3], [4, 5, 100]])


@pytest.fixture
def table():
    table = keyrow.Table(2, optimizer=keyrow.AdamW())
    table.assign(KEYS, np.stack([KEYS, -KEYS], axis=-1) * 1.0)
    return table


@pytest.mark.parametrize(
    "keys",
    [
        *(KEYS.astype(t) for t in ("i1", "u1", "i2", "i4", "u4", "u8", ">i8")),
        *(torch.tensor(KEYS).to(t) for t in (torch.uint8, torch.int32, torch.uint64, torch.int64)),
        KEYS.T,
        KEYS[::-1, ::2],
        KEYS[0, 0],
        KEYS[:0],
        np.broadcast_to(KEYS[0], (4, 3)),
        np.frombuffer(b"\0" + KEYS.tobytes(), dtype=np.int64, offset=1),
        torch.tensor(KEYS).T,
        torch.tensor(KEYS)[1, 1:],
        torch.tensor(KEYS)[:, :0],
        torch.tensor(4).expand(3),
        torch.tensor(4),
        KEYS.tolist(),
        KEYS.astype(object),
        np.ma.array(KEYS),
        range(1, 4),
        [],
        5,
    ],
    ids=lambda keys: f"{type(keys).__name__}-{getattr(keys, 'dtype', '')}",
)
def test_key_forms(table, keys):
    plain = np.asarray(keys).astype(np.int64)
    rows, found = table.lookup(keys), table.contains(keys)
    assert type(rows) is type(found) is (torch.Tensor if torch.is_tensor(keys) else np.ndarray)
    expected = np.stack([plain, -plain], axis=-1).astype(np.float32)
    np.testing.assert_array_equal(np.asarray(rows), expected, strict=True)
    np.testing.assert_array_equal(np.asarray(found), np.full(plain.shape, True), strict=True)


def test_in(table):
    assert [key in table for key in (100, np.int8(6), torch.tensor(5))] == [True, False, True]


def test_uint64_is_the_same_64_bits(table):
    expected = table.lookup([-1, -(2**63), 2**53 + 1])
    unsigned = np.array([2**64 - 1, 2**63, 2**53 + 1], dtype=np.uint64)
    for keys in (unsigned, torch.from_numpy(unsigned), unsigned.tolist(), [-1, 2**63, 2**53 + 1]):
        np.testing.assert_array_equal(np.asarray(table.lookup(keys, insert=False)), expected)


@pytest.mark.parametrize(
    "values",
    [
        np.array([[1, 3], [2, 4]], dtype=np.float64).T,
        np.array([[1, 2], [3, 4]], dtype=np.float16),
        torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16),
        torch.tensor([[1.0, 3], [2, 4]], requires_grad=True).T,
        torch.tensor([[-1j, -2j], [-3j, -4j]]).conj().imag,
        [[1, 2], [3, 4]],
    ],
)
def test_value_forms(table, values):
    table.assign([8, 9], values)
    assert table.lookup([8, 9]).tolist() == [[1, 2], [3, 4]]


def test_results_are_copies_that_outlive_the_table():
    table = keyrow.Table(64, init=keyrow.Constant(1))
    results = [table.lookup(np.arange(5000)), table.lookup(torch.arange(5000))]
    table.lookup(np.arange(5000))[:] = 7
    results.append(table.lookup(np.arange(5000)))
    del table
    assert all((rows == 1).all() for rows in results)


NEW = [1, 7, 8]


@pytest.mark.parametrize(
    ("error", "name", "call"),
    [
        (TypeError, "keys", lambda t: t.lookup(np.array([7.0]))),
        (TypeError, "keys", lambda t: t.lookup(torch.tensor([7.0]))),
        (TypeError, "keys", lambda t: t.lookup([7, 8.0])),
        (TypeError, "keys", lambda t: t.lookup([True])),
        (TypeError, "keys", lambda t: t.lookup(["7"])),
        (TypeError, "keys", lambda t: t.lookup(None)),
        (TypeError, "keys", lambda t: t.lookup(torch.tensor(NEW).to_sparse())),
        (ValueError, "keys", lambda t: t.lookup([7, 2**64])),
        (ValueError, "keys", lambda t: t.lookup(np.ma.masked_equal(NEW, 7))),
        (ValueError, "grads", lambda t: t.apply([1], np.ma.masked_invalid([[1, np.nan]]))),
        (ValueError, "keys", lambda t: t.lookup([[7], [8, 9]])),
        (ValueError, "keys", lambda t: t.lookup(torch.tensor(NEW, device="meta"))),
        (ValueError, "keys", lambda t: t.pool([NEW], [0, 3])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [0, 2, 1, 3])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [0, 4])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [0, 2**32 + 1, 3])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [0, 2])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [1, 3])),
        (ValueError, "offsets", lambda t: t.pool(NEW, [[0, 3]])),
        (TypeError, "offsets", lambda t: t.pool(NEW, [0.0, 3.0])),
        (ValueError, "mode", lambda t: t.pool(NEW, [0, 3], "min")),
        (ValueError, "weights", lambda t: t.pool(NEW, [0, 3], weights=[1.0])),
        (ValueError, "weights", lambda t: t.pool(NEW, [0, 3], "max", weights=[1, 1, 1])),
        (ValueError, "values", lambda t: t.assign(NEW, np.ones((2, 3)))),
        (TypeError, "values", lambda t: t.assign([7], [["a", "b"]])),
        (TypeError, "values", lambda t: t.assign([7], [[1, None]])),
        (ValueError, "grads", lambda t: t.apply(NEW, np.ones(6))),
        (TypeError, "grads", lambda t: t.apply(NEW, np.ones((3, 2), dtype=int))),
        (TypeError, "grads", lambda t: t.apply(NEW, torch.ones(3, 2, dtype=torch.complex64))),
        (TypeError, "optimizer", lambda t: setattr(t, "optimizer", "adamw")),
        (ValueError, "amsgrad", lambda t: setattr(t, "optimizer", keyrow.AdamW(amsgrad=True))),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(table, error, name, call):
    table.apply(KEYS, np.ones((2, 3, 2)))
    before = contents(table)
    with pytest.raises(error, match=name):
        call(table)
    assert contents(table) == before


@pytest.mark.parametrize(
    ("make", "name", "values"),
    [
        (keyrow.AdamW, "lr", [-1, np.nan, np.inf, 1e300, "0.1", None]),
        (keyrow.AdamW, "betas", [(1, 0.9), (0.9, -0.1), (0.9, np.nan), 0.9, (0.9,), ("a", 0.9)]),
        (keyrow.AdamW, "eps", [-1e-8]),
        (keyrow.AdamW, "weight_decay", [-1]),
        (keyrow.AdamW, "amsgrad", ["no"]),
        (keyrow.Normal, "std", [-1, np.inf]),
        (keyrow.Normal, "mean", [np.nan]),
        (lambda low: keyrow.Uniform(low, 1), "low", [2, -np.inf]),
        (keyrow.Constant, "value", [np.nan, "1"]),
        (keyrow.Table, "dim", [0, -1, 16385, 2**70, 8.0]),
        (lambda **o: keyrow.Table(4, **o), "capacity", [-1, 2**40]),
        (lambda **o: keyrow.Table(4, **o), "seed", [-1, 2**64, 0.5]),
        (lambda **o: keyrow.Table(4, **o), "init", [0.1, keyrow.Normal]),
        (lambda **o: keyrow.Table(4, dtype="float16", **o), "default", [-7e4]),
        (
            lambda **o: keyrow.Table(4, dtype="float16", **o),
            "init",
            [keyrow.Constant(-7e4), keyrow.Uniform(-7e4, 0), keyrow.Normal(0, 2e4)],
        ),
        (lambda **o: keyrow.Table(4, **o), "optimizer", ["adamw", keyrow.AdamW]),
        (lambda **o: keyrow.Table(4, **o), "dtype", ["int8", torch.float64]),
        (lambda **o: keyrow.Table(4, **o), "device", ["meta"]),
        (keyrow.set_num_threads, "count", [-1, 10**6, 2**40, 1.5]),
    ],
)
def test_a_bad_setting_is_named(make, name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=name):
            make(**{name: value})


def test_apply_needs_an_optimizer():
    with pytest.raises(RuntimeError, match="optimizer"):
        keyrow.Table(1).apply([1], [[1]])
