"""The table through NumPy and PyTorch arrays, against float64 references."""

import copy
import pickle

import numpy as np
import pytest
import torch

import keyrow
from helpers import EDGE_KEYS, assert_close, contents, random_keys


@pytest.mark.parametrize("seed", range(6))
def test_random_calls_match_a_dict(seed):
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(1, 70))
    table = keyrow.Table(dim, seed=seed, optimizer=keyrow.AdamW(lr=0.1, eps=1e-2))
    universe = np.concatenate([EDGE_KEYS, random_keys(rng, 400)])
    first = dict(zip(universe, keyrow.Table(dim, seed=seed).lookup(universe), strict=True))
    model, t = {}, 0  # Each key's w, m and v.

    def read(keys, insert):
        for key in keys if insert else ():
            model.setdefault(key, np.stack([first[key], np.zeros(dim), np.zeros(dim)]))
        return np.array([model[k][0] if k in model else np.zeros(dim) for k in keys]).reshape(
            -1, dim
        )

    for _ in range(150):
        keys = rng.choice(universe, rng.integers(40))
        rows = rng.standard_normal((len(keys), dim)).astype(np.float32)
        insert = bool(rng.integers(2))
        match rng.choice(["lookup", "sum", "mean", "max", "assign", "apply"]):
            case "lookup":
                assert_close(table.lookup(keys, insert=insert), read(keys, insert))
            case "assign":
                table.assign(keys, rows)
                read(keys, True)
                for key, row in zip(keys, rows, strict=True):
                    model[key][0] = row
            case "apply":
                table.apply(keys, rows)
                t += 1
                for key in set(keys) & set(model):
                    g, (w, m, v) = rows[keys == key].sum(0, dtype=np.float64), model[key]
                    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
                    move = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-2)
                    model[key] = np.stack([w * (1 - 0.1 * 0.01) - 0.1 * move, m, v])
            case mode:
                cuts = np.sort(rng.integers(len(keys) + 1, size=5))
                bags = np.split(read(keys, insert), cuts)
                expected = [getattr(b, mode)(0) if len(b) else np.zeros(dim) for b in bags]
                pooled = table.pool(keys, [0, *cuts, len(keys)], mode, insert=insert)
                assert_close(pooled, np.array(expected))
        assert table.contains(universe).tolist() == [key in model for key in universe]
        assert (len(table), table.step_count) == (len(model), t)

    rows = table.export()
    stored = np.stack([rows.values, rows.state["m"], rows.state["v"]], axis=1)
    assert_close(stored, np.array([model[key] for key in rows.keys]))


@pytest.mark.parametrize("dim", [1, 8, 50, 4097, 16384])
@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("maximize", [False, True])
def test_apply_equals_torch_adamw_when_each_step_touches_each_row(dim, amsgrad, maximize):
    settings = {"lr": 0.01, "betas": (0.8, 0.5), "amsgrad": amsgrad, "maximize": maximize}
    table = keyrow.Table(dim, optimizer=keyrow.AdamW(**settings))
    keys = torch.tensor(EDGE_KEYS)
    weight = torch.nn.Parameter(table.lookup(keys).double())
    optimizer = torch.optim.AdamW([weight], **settings)
    for step in range(10):
        weight.grad = torch.randn_like(weight) * 10.0 ** -(step % 9)
        table.apply(keys, weight.grad)
        optimizer.step()
    assert_close(table.lookup(keys), weight.detach(), 1e-6)


def test_one_new_key_a_million_times_gets_one_row_and_an_accurate_sum():
    table = keyrow.Table(4, optimizer=keyrow.AdamW(betas=(0, 0)))
    keys = np.full(10**6, 77)
    assert np.ptp(table.lookup(keys), axis=0).max() == 0
    assert len(table) == 1
    assert table.nbytes < 1000 or table.device != "cpu"  # A GPU keeps room for a whole batch.
    table.apply(keys, np.full((10**6, 4), 0.1))
    np.testing.assert_allclose(table.export().state["m"], 1e5, rtol=1e-4)


def test_growth_keeps_each_row(rng):
    table = keyrow.Table(9)
    keys = random_keys(rng, 400_000)
    values = rng.standard_normal((len(keys), 9), dtype=np.float32)
    for part in np.split(np.arange(len(keys)), 3 ** np.arange(12)):
        table.assign(keys[part], values[part])
    np.testing.assert_array_equal(table.lookup(keys, insert=False), values)
    assert values.nbytes < table.nbytes < values.nbytes + 96 * len(keys)


def test_weighted_pool_and_max_with_nan():
    table = keyrow.Table(2)
    table.assign([1, 2, 3], [[-1, np.nan], [-5, 2], [-3, 4]])
    np.testing.assert_array_equal(table.pool([2, 3], [0, 2], weights=[2, -1]), [[-7, 0]])
    pooled = table.pool([1, 2, 2, 1, 3], [0, 2, 5], "max")
    np.testing.assert_array_equal(pooled, [[-1, np.nan], [-1, np.nan]])


def test_a_new_learning_rate_keeps_the_state():
    table = keyrow.Table(1, init=keyrow.Constant(0), optimizer=keyrow.AdamW(lr=0))
    table.lookup([1])
    table.apply([1], [[3]])
    table.optimizer = keyrow.AdamW(lr=1, weight_decay=0)
    table.apply([1], [[0]])
    expected = -(0.27 / (1 - 0.9**2)) / np.sqrt(0.009 * 0.999 / (1 - 0.999**2))
    assert table.lookup([1]).item() == pytest.approx(expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_trains_on_with_the_same_bits(rng, duplicate):
    table = keyrow.Table(3, seed=2**64 - 1, optimizer=keyrow.AdamW(amsgrad=True))
    table.apply(EDGE_KEYS, table.lookup(EDGE_KEYS))
    other = duplicate(table)
    for each in (table, other):
        each.apply([*EDGE_KEYS, 5], each.lookup([*EDGE_KEYS, 5]))
    assert contents(other) == contents(table)
    assert table.step_count == 2
