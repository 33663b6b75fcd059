"""Settings of the whole process, and facts about the installation."""

from pathlib import Path

from keyrow import _core
from keyrow._arguments import as_count


def set_num_threads(count: int) -> None:
    """Set the threads for large calls. With 0, the default, keyrow follows OpenMP and PyTorch."""
    _core.set_num_threads(as_count(count, "count", bits=31))


def get_num_threads() -> int:
    """Return the threads that a large call would use now."""
    return _core.num_threads()


def get_include() -> str:
    """Return the one include path that a C++ program needs for `<keyrow/reg.h>`."""
    return str(Path(_core.__file__).with_name("include"))


def instruction_set() -> str:
    """Return the kernels in use: "sse4", "avx2", "avx512" or "neon"."""
    return _core.instruction_set()
