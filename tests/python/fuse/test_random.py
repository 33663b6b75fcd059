import pytest
import random_graphs


@pytest.mark.parametrize("seed", range(30))
def test_matches_eager(seed):
    random_graphs.check(seed)
