import pytest
import random_graphs
from fusing import ON_EMULATOR


@pytest.mark.parametrize("seed", range(6 if ON_EMULATOR else 30))
def test_matches_eager(seed):
    random_graphs.check(seed)
