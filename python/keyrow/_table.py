"""The table, for NumPy arrays and PyTorch tensors."""

import copy
from dataclasses import fields, replace
from typing import Any, Literal, Self

from keyrow import _core, _rows
from keyrow._arguments import as_count
from keyrow._arrays import Array, as_floats, as_integers, as_vector, on_host, unrecorded
from keyrow._options import Options, as_device, as_dtype
from keyrow._progress import Path, progress
from keyrow._rows import Rows
from keyrow._settings import Ftrl, Initializer, Optimizer, as_optimizer
from keyrow._stats import Stats
from keyrow._upgrade import VERSION, upgraded_ftrl_state

LOADED = "loaded"
"""In place of a trainer: the optimizer state came from outside, for the next one to go on with."""

QUANTISED = ("float8", "int8", "int4")

OTHER_WAYS = (
    "Average models with keyrow.optim.AveragedModel, and load a checkpoint with load_state_dict "
    "or keyrow.distributed.load."
)


class Table:
    """A growing table that gives each 64-bit key its own row of `dim` floats.

    Keys may have any integer dtype and any shape. Results are tensors on the keys' device if the
    keys are tensors, and NumPy arrays otherwise. Calls are thread-safe, and a call that raises
    changes nothing.

    Args:
        dim: The row's length, from 1 to 16384.
        dtype: How rows are stored: "float32", "float16" or "bfloat16". Results are float32.
        device: Where the rows live: "cpu", "cuda" or such as "cuda:1".
        optimizer: What `apply` runs, such as `keyrow.AdamW()`.
        init: How new rows start.
        seed: With the key and the column, decides each first value and each rounding.
        capacity: Rows to reserve. The table grows past it.
        state_dtype: How the optimizer's state is stored.
        rounding: How a step's result becomes a 16-bit row: "stochastic" or "nearest".
        max_rows: Past this many rows, others are evicted.
        eviction: Which go first: "lru" by last use, or "lfu" by counter.
        admit_after: Sightings before a key gets a row.
        max_waiting: The most keys that may wait for one.
        padding_key: Reads as zeros, is never stored or trained, and is left out of pooling.
        default: What each element of an absent key reads as.
        default_key: If this key has a row, absent keys read as that row instead.
        cache_rows: The rows that stay on the device. The others go to `spill`, or from a GPU to
            main memory. It changes speed, and never a result.
        spill: A folder for the table's scratch files. It needs `cache_rows`.
    """

    _trainer: object

    def __init__(
        self,
        dim: int,
        *,
        dtype: object = "float32",
        device: object = "cpu",
        optimizer: Optimizer | None = None,
        init: Initializer = Options.init,
        seed: int = 0,
        capacity: int = 0,
        state_dtype: object = "float32",
        rounding: Literal["stochastic", "nearest"] = "stochastic",
        max_rows: int | None = None,
        eviction: Literal["lru", "lfu"] = "lru",
        admit_after: int = 1,
        max_waiting: int | None = None,
        padding_key: int | None = None,
        default: float = 0.0,
        default_key: int | None = None,
        cache_rows: int | None = None,
        spill: Path | None = None,
    ) -> None:
        given = locals()
        options = Options.from_arguments(**{f.name: given[f.name] for f in fields(Options)})
        self._hold(_core.Table(as_count(dim, "dim"), options), trainer=None)

    @property
    def dim(self) -> int:
        """The length of a row."""
        return self._dim

    @property
    def seed(self) -> int:
        """The seed of the first values."""
        return self.options.seed

    @property
    def dtype(self) -> str:
        """How the rows are stored."""
        return self.options.dtype

    @property
    def device(self) -> str:
        """Where the rows live: "cpu", or such as "cuda:0"."""
        return self._device

    @property
    def options(self) -> Options:
        """The table's settings, under the names of the constructor's arguments."""
        return Options.from_native(self._native.options())

    @property
    def read_only(self) -> bool:
        """Whether the table was loaded or opened for serving."""
        return self._native.read_only()

    @property
    def nbytes(self) -> int:
        """The bytes of memory held by the rows, their state, the counters and the index."""
        return self._native.nbytes()

    @property
    def step_count(self) -> int:
        """The optimizer steps taken."""
        return self._native.step_count()

    @property
    def optimizer(self) -> Optimizer | None:
        """The settings of the next step. Setting others, as for a new `lr`, keeps the state."""
        return self.options.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._native.set_optimizer(as_optimizer(optimizer))

    def __len__(self) -> int:
        return self._native.size()

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def __repr__(self) -> str:
        return f"<keyrow.Table of {len(self)} rows, dim {self._dim}>"

    def stats(self) -> Stats:
        """Return the counts of lookups, hits, inserts, evictions and dropped gradients."""
        return Stats(*self._native.stats())

    def reserve(self, rows: int) -> None:
        """Make room for so many rows in all, as `capacity` does for a new table."""
        self._native.reserve(as_count(rows, "rows"))

    def lookup(self, keys: Array, insert: bool = True) -> Array:
        """Return the keys' rows, shaped `keys.shape + (dim,)`.

        Each occurrence is counted, and an absent key gets a row once it is admitted. With
        `insert=False` nothing changes. A key with no row reads as the table's default.
        """
        return self._native.lookup(as_integers(unrecorded(keys), "keys"), bool(insert), None)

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
        keys = as_vector(unrecorded(keys), "keys")
        offsets = as_vector(offsets, "offsets")
        if weights is not None:
            weights = as_floats(weights, "weights", tuple(keys.shape))
        return self._native.pool(keys, offsets, mode, weights, bool(insert))

    def prefetch(self, keys: Array) -> None:
        """Start to fetch the keys' rows for a later call, if the table has tiers."""
        self._native.prefetch(as_integers(unrecorded(keys), "keys"))

    def contains(self, keys: Array) -> Array:
        """Return whether each key has a row."""
        return self._native.contains(as_integers(unrecorded(keys), "keys"))

    def assign(self, keys: Array, values: Array) -> None:
        """Insert or overwrite rows. Among duplicate keys the last wins."""
        self._native.assign(*self._keyed(keys, values, "values"))

    def apply(self, keys: Array, grads: Array) -> None:
        """Take one optimizer step. Duplicate keys' gradients add up. Absent keys are skipped."""
        self._native.apply(*self._keyed(keys, grads, "grads"))

    def erase(self, keys: Array) -> int:
        """Erase the keys' rows, state and counters. Return the number of rows erased."""
        return self._native.erase(as_integers(keys, "keys"))

    def expire(self, calls: int) -> int:
        """Erase the rows that none of the last `calls` inserting calls used, and count them."""
        return self._native.expire(as_count(calls, "calls"))

    def export(self, which: Literal["all", "new"] = "all") -> Rows:
        """Return a copy of all rows, or of those that no export gave and no restore brought."""
        if which not in ("all", "new"):
            raise ValueError(f'which must be "all" or "new", got {which!r}')
        return _rows.to_rows(self._native.export(_core.Which[which], True, True), self.optimizer)

    def restore(self, rows: Rows) -> None:
        """Insert or overwrite rows, with whichever of state, counters and flags they have."""
        optimizer = self.optimizer
        has_state = bool(getattr(rows, "state", None))
        # A module's table gets its optimizer only at the first step, which is to go on from here.
        adopts = has_state and optimizer is None and self._handle is not None
        if adopts and (optimizer := getattr(rows, "optimizer", None)) is None:
            raise ValueError("rows have state, but do not say whose: give Rows its optimizer")
        entries = _rows.from_rows(rows, self._dim, optimizer)
        if adopts and optimizer:
            self.optimizer = optimizer
        self._native.restore(entries)
        if has_state and optimizer and self._trainer is None:
            self._trainer = LOADED

    def save(self, path: Path, backup: bool = False) -> None:
        """Write a checkpoint, and start a chain of deltas from it unless `backup`.

        The file is replaced only once the new one is whole and on disk.
        """
        self._check_unsharded("A checkpoint")
        with progress("Saving", path) as report:
            self._native.save(path, bool(backup), report)

    def save_delta(self, path: Path) -> None:
        """Write what changed since the chain's last file."""
        self._check_unsharded("A delta")
        with progress("Saving", path) as report:
            self._native.save_delta(path, report)

    @classmethod
    def load(
        cls,
        path: Path,
        *deltas: Path,
        device: object = "cpu",
        read_only: bool = False,
        cache_rows: int | None = None,
        spill: Path | None = None,
    ) -> Self:
        """Open a checkpoint, and apply its deltas in order.

        `read_only` is for serving: there is no optimizer state, and only deltas change the table.
        No file stores `device`, `cache_rows` or `spill`, which are as for a new table.
        """
        place = Options.from_arguments(device=device, cache_rows=cache_rows, spill=spill)
        with progress("Loading", path) as report:
            table = cls._adopt(_core.load(path, place, bool(read_only), report))
        for delta in deltas:
            table.load_delta(delta)
        return table

    def load_delta(self, path: Path) -> None:
        """Apply the next delta of the chain that this table was loaded or opened from."""
        with progress("Loading", path) as report:
            self._native.load_delta(path, report)

    def publish(self, path: Path, dtype: object = None) -> None:
        """Write the rows and a ready index for `Table.open`, and start a chain of published deltas.

        `dtype` is "float32", "float16", "bfloat16", "float8", "int8" or "int4", and by default the
        table's. The chain of `save` is left alone. On a sharded table, call it on all ranks.
        """
        name = None if dtype is None else as_dtype(dtype)
        if self._shard:
            self._publish_shards(path, False, name)
            return
        with progress("Publishing", path) as report:
            self._native.publish(path, name, report)

    def publish_delta(self, path: Path) -> None:
        """Write the rows changed and the keys erased since the last published file."""
        if self._shard:
            self._publish_shards(path, True, None)
            return
        with progress("Publishing", path) as report:
            self._native.publish_delta(path, report)

    @classmethod
    def open(cls, path: Path, *deltas: Path, device: object = "cpu") -> Self:
        """Return a read-only replica of a published file and its deltas.

        On the CPU the file is mapped and not read, so processes that open it share its memory.
        Readers go on during `load_delta`, and see the table before the delta or after it.
        """
        table = cls._adopt(_core.open(path, as_device(device)))
        for delta in deltas:
            table.load_delta(delta)
        return table

    def _publish_shards(self, path: Path, delta: bool, dtype: str | None) -> None:
        from keyrow.distributed._publish import publish_shards  # It needs PyTorch.

        publish_shards(self, path, delta, dtype)

    def __getstate__(self) -> dict[str, Any]:
        self._check_whole()
        about = {"dim": self._dim, "options": vars(self.options), "trainer": self._trainer}
        if self.dtype in QUANTISED:  # Only a published file holds those.
            about["options"] = vars(replace(self.options, dtype="float32"))
        about |= {"version": VERSION, "read_only": self.read_only}
        if self._device != "cpu" and self._handle and (handle := self._handle()) is not None:
            about["on_device"] = handle.new_zeros(1)  # The `map_location` of `torch.load` moves it.
        return about | self._native.export(None, True, True)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        mapped = {"device": saved["on_device"].device} if "on_device" in saved else {}
        Table.__init__(self, saved["dim"], **saved["options"] | mapped)
        self._take(saved, self.options, evict=True)
        self._trainer = saved["trainer"]
        if saved.get("read_only"):
            self._native.make_read_only()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        self._check_whole()
        table = type(self).__new__(type(self))
        table._hold(self._native.copy(self.dtype, self._device), copy.deepcopy(self._trainer, memo))
        return table

    def _check_whole(self) -> None:
        self._check_unsharded("A copy or pickle")
        self._check_unedited()

    def _check_unsharded(self, result: str) -> None:
        if self._shard:
            raise RuntimeError(
                f"{result} would hold only this rank's shard of a keyrow table. "
                "Call keyrow.distributed.save on all ranks instead."
            )

    # The rest serves keyrow's other modules.

    @classmethod
    def _adopt(cls, native: _core.Table) -> Self:
        table = cls.__new__(cls)
        table._hold(native, trainer=LOADED)
        return table

    def _hold(self, native: _core.Table, trainer: object) -> None:
        self._native = native
        self._dim = native.dim()
        # Set by the keyrow.optim optimizer whose state the table holds.
        self._trainer = trainer
        self._shard: Any = None  # Set by keyrow.distributed,
        self._number = 0  # with the table's place among the shard's.
        self._handle: Any = None  # A weak reference, once a module of keyrow.nn holds the table.
        self._edited = False  # Whether a state dict was written to, and not loaded since.
        # Whether no lookup changes what another one reads; and if one may, the latest lookup.
        options = self.options
        self._device = options.device
        self._settled = (
            not options.max_rows and options.admit_after == 1 and options.default_key is None
        )
        self._latest: tuple[object, int] = (None, -1)

    def _convert(self, dtype: str, device: str) -> None:
        """Store the rows as `dtype` on `device` from here on."""
        self._native, self._device = self._native.copy(dtype, device), device

    def _check_unedited(self) -> None:
        """Raise, once, if a state dict was written to in place of the table."""
        if self._edited:
            self._edited = False
            raise RuntimeError(
                f"A state dict of {self!r} was changed in place, and never loaded. It is a copy, "
                f"so the table is as it was. To change only the copy, clone it first. {OTHER_WAYS}"
            )

    def _keyed(self, keys: Array, rows: Array, name: str) -> tuple[Array, Array]:
        keys = as_integers(keys, "keys")
        return keys, as_floats(rows, name, (*keys.shape, self._dim))

    def _replace(self, entries: _rows.Entries, seed: int, evict: bool = False) -> None:
        self._native.replace(_rows.checked(entries, self._dim), as_count(seed, "seed"), evict)

    def _take(self, entries: _rows.Entries, options: Options, evict: bool) -> None:
        """Hold these rows and this state, which come from a table with `options`."""
        self._replace(entries, options.seed, evict)
        if options.optimizer:
            keys, state = entries["keys"], entries["state"]
            if isinstance(options.optimizer, Ftrl) and entries.get("version", 1) == 1:
                state = upgraded_ftrl_state(state, options.optimizer.lr)
            if len(self) < len(keys):  # State would bring an evicted key back.
                kept = self.contains(keys)
                keys, state = keys[kept], state[kept]
            self._reset_optimizer(options.optimizer, entries["step_count"], keys, state)

    def _reset_optimizer(
        self, optimizer: Optimizer, step_count: int, keys: Array, state: Array
    ) -> None:
        keys = as_vector(on_host(keys), "keys")
        shape = (len(keys), *optimizer.state_shape(self._dim))
        state = as_floats(on_host(state), "state", shape)
        self._native.reset_optimizer(optimizer, as_count(step_count, "step"), keys, state)
