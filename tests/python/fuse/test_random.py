import os

import pytest
import random_graphs


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "30"))))
def test_matches_eager(seed):
    random_graphs.check(seed)
