import numpy as np
import pytest
import torch

import keyrow
from helpers import random_keys


def test_a_first_value_depends_on_seed_key_and_column_alone(rng):
    keys = random_keys(rng, 5000)
    rows = keyrow.Table(37, seed=1).lookup(keys)
    other = keyrow.Table(64, seed=1, capacity=10**5)
    other.lookup(keys[::-3])
    np.testing.assert_array_equal(other.lookup(keys)[:, :37], rows)
    assert (keyrow.Table(37, seed=2).lookup(keys) != rows).mean() > 0.999


def test_normal_is_the_inverse_cdf_of_uniform():
    keys = torch.arange(20_000)
    unit = keyrow.Table(50, init=keyrow.Uniform(-1, 1)).lookup(keys).double()
    normal = keyrow.Table(50, init=keyrow.Normal(0, 3)).lookup(keys).double()
    torch.testing.assert_close(normal, 3 * 2**0.5 * unit.erfinv(), rtol=2.5e-4, atol=0)
    assert normal.abs().max() > 12


@pytest.mark.parametrize("stride", [1, 2**32])
def test_uniform_is_even_and_uncorrelated_for_regular_keys(stride):
    rows = keyrow.Table(32, init=keyrow.Uniform(2, 6)).lookup(np.arange(40_000) * stride)
    assert 2 <= rows.min() < rows.max() <= 6
    ordered = np.sort(rows, axis=None)
    assert np.abs((ordered - 2) / 4 - np.linspace(0, 1, rows.size)).max() < 2 / rows.size**0.5
    neighbours = np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T) - np.eye(64)
    assert np.abs(neighbours).max() < 5 / len(rows) ** 0.5


def test_mean_and_constant():
    rows = keyrow.Table(100, init=keyrow.Normal(5, 0.5)).lookup(np.arange(1000))
    assert (rows.mean(), rows.std()) == pytest.approx((5, 0.5), abs=0.01)
    assert (keyrow.Table(7, init=keyrow.Constant(0.1)).lookup([1, 2]) == np.float32(0.1)).all()
