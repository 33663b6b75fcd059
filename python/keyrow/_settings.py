"""Initializers and optimizer settings. The native library checks their ranges."""

from dataclasses import dataclass
from typing import ClassVar

from keyrow import _core


class Initializer:
    """A rule for first values, each of which depends on the seed, the key and the column alone."""

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        _core.validate_initializer(self)


@dataclass(frozen=True)
class Normal(Initializer):
    """Draw from a normal distribution."""

    kind = "normal"
    mean: float = 0.0
    std: float = 0.01


@dataclass(frozen=True)
class Uniform(Initializer):
    """Draw evenly between `low` and `high`."""

    kind = "uniform"
    low: float
    high: float


@dataclass(frozen=True)
class Constant(Initializer):
    """Start each element at `value`."""

    kind = "constant"
    value: float


class Optimizer:
    """The settings of a table's optimizer. A step changes only the rows in its batch."""

    @property
    def state_names(self) -> tuple[str, ...]:
        """The arrays that the optimizer keeps for each row, in their stored order."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        _core.validate_optimizer(self)


@dataclass(frozen=True)
class AdamW(Optimizer):
    """The settings of `torch.optim.AdamW`, with the same meanings and defaults."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False
    maximize: bool = False

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("m", "v", "max_v") if self.amsgrad else ("m", "v")
