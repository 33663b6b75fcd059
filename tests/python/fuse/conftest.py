import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("KEYROW_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()
