import os
from pathlib import Path

import fusing
import pytest
import torch

from helpers import run_python


@pytest.fixture(autouse=True, scope="session")
def _private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("KEYROW_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _kernels_need_no_cpp_run_time(_private_caches):
    """Load each kernel that the tests built into a process that has no libstdc++."""
    yield
    if fusing.ON_EMULATOR:  # Its kernels call its scheduler.
        return
    code = """
        import ctypes, sys
        assert "libstdc++" not in open("/proc/self/maps").read()
        for kernel in sys.argv[1:]:
            ctypes.CDLL(kernel)
    """
    run_python(code, *Path(os.environ["KEYROW_CACHE_DIR"]).glob("*.so"))


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()
