"""The table, for NumPy arrays and PyTorch tensors."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from keyrow import _core
from keyrow._arguments import as_count, as_pooling
from keyrow._arrays import Array, as_floats, as_integers, as_vector
from keyrow._settings import Initializer, Normal, Optimizer

_DEFAULT_INIT = Normal()


@dataclass(frozen=True, eq=False)
class Rows:
    """A copy of a table's contents, in no set order."""

    keys: NDArray[np.int64]
    values: NDArray[np.float32]
    state: dict[str, NDArray[np.float32]]
    """The optimizer's arrays by name, each shaped like `values`."""


class Table:
    """A growing table that gives each 64-bit key its own row of `dim` floats.

    Keys may have any integer dtype and any shape. Results are tensors if the keys are, and NumPy
    arrays otherwise. Calls are thread-safe, and a call that raises changes nothing.

    Args:
        dim: The row's length, from 1 to 16384.
        dtype: The type of the stored rows.
        device: Where the rows live.
        optimizer: What `apply` runs, such as `keyrow.AdamW()`.
        init: How new rows start.
        seed: With the key and the column, decides each first value.
        capacity: Rows to reserve. The table grows past it.
    """

    def __init__(
        self,
        dim: int,
        *,
        dtype: object = "float32",
        device: object = "cpu",
        optimizer: Optimizer | None = None,
        init: Initializer = _DEFAULT_INIT,
        seed: int = 0,
        capacity: int = 0,
    ) -> None:
        if str(getattr(dtype, "__name__", dtype)).removeprefix("torch.") != "float32":
            raise ValueError(f'dtype must be "float32", got {dtype!r}')
        if str(device) != "cpu":
            raise ValueError(f'device must be "cpu", got {device!r}')
        if not isinstance(init, Initializer):
            raise TypeError(f"init must be keyrow.Normal, Uniform or Constant, got {init!r}")
        self._dim = as_count(dim, "dim")
        self._init = init
        self._seed = as_count(seed, "seed")
        self._optimizer = None if optimizer is None else _as_optimizer(optimizer)
        # Set by the keyrow.optim optimizer whose state the table holds.
        self._trainer: object = None
        capacity = as_count(capacity, "capacity")
        self._native = _core.Table(self._dim, optimizer, init, self._seed, capacity)

    @property
    def dim(self) -> int:
        """The length of a row."""
        return self._dim

    @property
    def seed(self) -> int:
        """The seed of the first values."""
        return self._seed

    @property
    def nbytes(self) -> int:
        """The bytes held by the rows, the optimizer's state and the index."""
        return self._native.nbytes()

    @property
    def step_count(self) -> int:
        """The optimizer steps taken."""
        return self._native.step_count()

    @property
    def optimizer(self) -> Optimizer | None:
        """The settings of the next step. Setting others, as for a new `lr`, keeps the state."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._native.set_optimizer(_as_optimizer(optimizer))
        self._optimizer = optimizer

    def __len__(self) -> int:
        return self._native.size()

    def __repr__(self) -> str:
        return f"<keyrow.Table of {len(self)} rows, dim {self._dim}>"

    def lookup(self, keys: Array, insert: bool = True) -> Array:
        """Return the keys' rows, shaped `keys.shape + (dim,)`.

        An absent key gets a new row, or with `insert=False` reads as zeros.
        """
        return self._native.lookup(as_integers(keys, "keys"), bool(insert), None)

    def pool(
        self,
        keys: Array,
        offsets: Array,
        mode: Literal["sum", "mean", "max"] = "sum",
        weights: Array | None = None,
        insert: bool = True,
    ) -> Array:
        """Return one row for each bag `keys[offsets[b]:offsets[b + 1]]`. An empty bag gives zeros.

        `weights` scales each key's row, in mode "sum" only.
        """
        keys = as_vector(keys, "keys")
        offsets = as_vector(offsets, "offsets")
        if weights is not None:
            weights = as_floats(weights, "weights", tuple(keys.shape))
        pooling = as_pooling(mode)
        return self._native.pool(keys, offsets, False, pooling, weights, bool(insert), None)

    def contains(self, keys: Array) -> Array:
        """Return whether each key has a row."""
        return self._native.contains(as_integers(keys, "keys"))

    def assign(self, keys: Array, values: Array) -> None:
        """Insert or overwrite rows. Among duplicate keys the last wins."""
        self._native.assign(*self._keyed(keys, values, "values"))

    def apply(self, keys: Array, grads: Array) -> None:
        """Take one optimizer step. Duplicate keys' gradients add up. Absent keys are skipped."""
        self._native.apply(*self._keyed(keys, grads, "grads"))

    def export(self) -> Rows:
        """Return a copy of all keys, rows and optimizer state."""
        keys, values, state, _ = self._native.export(values=True, state=True)
        names = self._optimizer.state_names if self._optimizer else ()
        return Rows(keys, values, {name: state[:, slot] for slot, name in enumerate(names)})

    def __getstate__(self) -> dict[str, Any]:
        keys, values, state, step_count = self._native.export(values=True, state=True)
        return {
            "dim": self._dim,
            "options": {"optimizer": self._optimizer, "init": self._init, "seed": self._seed},
            "keys": keys,
            "values": values,
            "state": state,
            "step_count": step_count,
            "trainer": self._trainer,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Table.__init__(self, saved["dim"], **saved["options"])
        self.assign(saved["keys"], saved["values"])
        if self._optimizer:
            self._reset_optimizer(
                self._optimizer, saved["step_count"], saved["keys"], saved["state"]
            )
        self._trainer = saved["trainer"]

    # The rest serves keyrow.nn and keyrow.optim.

    def _keyed(self, keys: Array, rows: Array, name: str) -> tuple[Array, Array]:
        keys = as_integers(keys, "keys")
        return keys, as_floats(rows, name, (*keys.shape, self._dim))

    def _step(self, gradient: _core.Gradient, optimizer: Optimizer) -> None:
        self._native.step(gradient, optimizer)
        self._optimizer = optimizer

    def _replace(self, keys: Array, values: Array, seed: int) -> None:
        seed = as_count(seed, "seed")
        self._native.replace(*self._keyed(keys, values, "values"), seed)
        self._seed = seed

    def _reset_optimizer(
        self, optimizer: Optimizer, step_count: int = 0, keys: Array = (), state: Array = None
    ) -> None:
        keys = as_vector(keys, "keys")
        shape = (len(keys), len(optimizer.state_names), self._dim)
        state = as_floats(np.zeros(shape) if state is None else state, "state", shape)
        self._native.reset_optimizer(optimizer, as_count(step_count, "step"), keys, state)
        self._optimizer = optimizer


def _as_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be settings such as keyrow.AdamW(), got {optimizer!r}")
    return optimizer
