"""Keys and offsets from the columns of data frames."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyrow import _core

if TYPE_CHECKING:
    from torch import Tensor


class Bags(NamedTuple):
    """A bag of keys for each row of a column, in the form that `Table.pool` takes."""

    keys: NDArray[np.int64]
    """The keys of all rows. They are read-only if they lie in the column's own memory."""
    offsets: NDArray[np.int64]
    """Where each row starts among the keys, and then where the last one ends."""

    def tensors(self) -> tuple["Tensor", "Tensor"]:
        """Return `(input, offsets)` for an `EmbeddingBag`, or for a feature of a collection.

        As PyTorch's do, these offsets leave out the end of the last bag. Read-only keys are
        copied, because a tensor can always be written.
        """
        import torch

        keys = np.require(self.keys, requirements="W")
        return torch.from_numpy(keys), torch.from_numpy(self.offsets[:-1])


def to_bags(column: Any) -> Bags:
    """Return the keys in a column of IDs, as a bag for each row.

    An integer is its own key, and text or bytes get the key of `hash_strings`. A category stands
    for its value, and a list is a bag. Nulls and NaNs are left out, so a null row is an empty bag.
    A float must be a whole number that is small enough to be exact. Any other type or value is a
    ValueError.

    Args:
        column: An Arrow array, chunked or not, a pandas or Polars Series, or any other column
            that has Arrow's PyCapsule interface. pandas needs pyarrow for that.
    """
    return Bags(*_core.to_bags(column))
