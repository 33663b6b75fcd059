import numpy as np
import pytest
import torch

import keyrow


@pytest.fixture(autouse=True)
def _fresh_process_settings():
    torch.manual_seed(0)
    yield
    keyrow.set_num_threads(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
