"""Keys for text IDs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyrow import _core


def hash_strings(strings: Any) -> NDArray[np.int64]:
    """Return an int64 key for each str or bytes, in the shape of `strings`.

    A key is the XXH3 64-bit hash of the UTF-8 bytes, so it is the same in each process and release.
    Among a billion distinct strings, the chance that any two share a key is 2.7%.
    """
    array = np.asarray(list(strings) if isinstance(strings, Iterator) else strings, dtype=object)
    return _core.hash_strings(array.ravel().tolist()).reshape(array.shape)
