"""16-bit rows and state, against ml_dtypes and against the odds of stochastic rounding."""

import ml_dtypes
import numpy as np
import pytest
import torch

import keyrow
from helpers import assert_close

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
pytestmark = pytest.mark.parametrize("dtype", TYPES)


def each_finite_value(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(TYPES[dtype]).astype(np.float32)
    return values[np.isfinite(values)]


def sgd_table(dim, dtype, start, **options):
    init = keyrow.Constant(start)
    return keyrow.Table(dim, dtype=dtype, optimizer=keyrow.SGD(lr=1), init=init, **options)


@pytest.mark.parametrize("dim", [1, 7, 64, 101])
def test_rows_are_stored_to_nearest_and_pooled_in_float32(dtype, dim, rng):
    keys = np.arange(60)
    first = keyrow.Table(dim).lookup(keys)
    table = keyrow.Table(dim, dtype=TYPES[dtype])
    np.testing.assert_array_equal(table.lookup(keys), first.astype(TYPES[dtype]).astype(np.float32))

    wide = keyrow.Table(dim)
    values = rng.standard_normal((60, dim), dtype=np.float32)
    table.assign(keys, values)
    wide.assign(keys, values.astype(TYPES[dtype]).astype(np.float32))
    for mode, weights in (("sum", values[:, 0]), ("mean", None), ("max", None)):
        results = [t.pool(keys, [0, 0, 9, 60], mode, weights) for t in (table, wide)]
        np.testing.assert_array_equal(*results)
    assert wide.nbytes - table.nbytes == 2 * values.size


def test_a_value_that_fits_never_moves(dtype):
    values = each_finite_value(dtype).reshape(-1, 16)
    keys = np.arange(len(values))
    table = sgd_table(16, dtype, 0)
    table.assign(keys, values)
    for _ in range(30):
        table.apply(keys, np.zeros_like(values))
    np.testing.assert_array_equal(table.lookup(keys), values)


@pytest.mark.parametrize(
    "start",
    [1.0, -1.0, 1.75, 2.0**-13, 2.0**-14, 3 * 2.0**-16, 2.0**-18, -3 * 2.0**-24, 0.0, 1024.0],
)
@pytest.mark.parametrize("share", [0.01, 0.3, -0.3, 0.5, -0.97])
def test_rounding_picks_a_neighbour_with_fair_odds(dtype, start, share):
    grid = np.unique(each_finite_value(dtype))
    neighbour = float(grid[np.searchsorted(grid, start) + (1 if share > 0 else -1)])
    keys = np.arange(4000)
    table = sgd_table(21, dtype, start)
    table.lookup(keys)
    table.apply(keys, np.full((4000, 21), abs(share) * (start - neighbour)))
    rows = table.lookup(keys)
    assert set(np.unique(rows)) == {start, neighbour}
    moved = rows == neighbour
    assert moved.mean() == pytest.approx(abs(share), abs=0.008)
    assert abs(moved.mean(0) - abs(share)).max() < 0.04
    assert abs(np.corrcoef(moved[:, 0], moved[:, 1])[0, 1]) < 0.07


@pytest.mark.parametrize(("rounding", "expected"), [("stochastic", 1.2), ("nearest", 1.0)])
def test_tiny_steps_add_up_unless_rounded_to_nearest(dtype, rounding, expected):
    table = sgd_table(512, dtype, 1, rounding=rounding)
    table.lookup([5])
    for _ in range(2000):
        table.apply([5], np.full((1, 512), -1e-4))
    assert table.lookup([5]).mean() == pytest.approx(expected, abs=0.008)


def test_rounding_depends_on_key_and_column_and_not_on_the_layout(dtype, rng):
    keys, grads = rng.permutation(100), rng.standard_normal((100, 70)) * 1e-3
    results = []
    for dim, order, state_dtype in ((70, keys, dtype), (3, keys[::-1], "float32")):
        table = sgd_table(dim, dtype, 1, state_dtype=state_dtype)
        table.lookup(order)
        table.apply(keys, grads[:, :dim])
        results.append(table.lookup(keys)[:, :3])
    np.testing.assert_array_equal(*results)


def test_nan_and_infinity_survive_a_step(dtype):
    odd = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800000, 0xFF800000], np.uint32).view(np.float32)
    table = sgd_table(20, dtype, 1)
    table.lookup(np.arange(100))
    table.apply(np.arange(100), np.tile(odd, (100, 5)))
    np.testing.assert_array_equal(table.lookup(np.arange(100)), np.tile(-odd, (100, 5)))


def test_state_keeps_tiny_squares_and_decays_slowly(dtype):
    table = keyrow.Table(1024, state_dtype=dtype, optimizer=keyrow.AdamW())
    table.lookup([1])
    table.apply([1], np.full((1, 1024), 1e-3))
    for _ in range(1000):
        table.apply([1], np.zeros((1, 1024)))
    assert table.export().state["v"].mean() == pytest.approx(1e-9 * 0.999**1000, rel=0.02)


def test_gradients_under_the_states_range_make_no_huge_steps(dtype, rng):
    optimizer = keyrow.AdamW(lr=1, eps=1e-15, weight_decay=0)
    table = keyrow.Table(4096, state_dtype=dtype, optimizer=optimizer, init=keyrow.Constant(0))
    table.lookup([1])
    for scale in (1e-7, 0, 0):
        table.apply([1], scale * rng.standard_normal((1, 4096)))
    assert abs(table.lookup([1])).max() < 3


def test_gradients_of_per_sample_weights(dtype):
    bag = keyrow.nn.EmbeddingBag(
        37, mode="sum", dtype=getattr(torch, dtype), init=keyrow.Normal(0, 1)
    )
    keys, grads = torch.randint(20, (6, 5)), torch.randn(6, 37)
    weights = torch.rand(6, 5, requires_grad=True)
    bag(keys, per_sample_weights=weights).backward(grads)
    assert_close(weights.grad, (bag.table.lookup(keys).double() * grads[:, None]).sum(2))
