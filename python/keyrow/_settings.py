"""Initializers and optimizer settings. The native library checks their ranges."""

from dataclasses import dataclass
from typing import Any, ClassVar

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

    kind: ClassVar[str]

    @property
    def state_names(self) -> tuple[str, ...]:
        """The arrays that the optimizer keeps for each row, in their stored order."""
        return _core.state_layout(self)[0]

    def state_shape(self, dim: int) -> tuple[int, int]:
        """Return the number of those arrays, and the columns of each."""
        names, rowwise = _core.state_layout(self)
        return len(names), 1 if rowwise else dim

    def __post_init__(self) -> None:
        _core.validate_optimizer(self)


@dataclass(frozen=True)
class AdamW(Optimizer):
    """The settings of `torch.optim.AdamW`, with the same meanings and defaults."""

    kind = "adamw"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False
    maximize: bool = False

    @property
    def beta1(self) -> float:
        """The first of `betas`."""
        return self._beta(0)

    @property
    def beta2(self) -> float:
        """The second of `betas`."""
        return self._beta(1)

    def _beta(self, which: int) -> float:
        try:
            first, second = self.betas
            return float(second if which else first)
        except (TypeError, ValueError):
            raise TypeError(f"betas must be a pair of numbers, got {self.betas!r}") from None


@dataclass(frozen=True)
class SGD(Optimizer):
    """The settings of `torch.optim.SGD`, with the same meanings and defaults."""

    kind = "sgd"
    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    maximize: bool = False


@dataclass(frozen=True)
class _AnyAdagrad(Optimizer):
    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    maximize: bool = False


@dataclass(frozen=True)
class Adagrad(_AnyAdagrad):
    """The settings of `torch.optim.Adagrad`, with the same meanings and defaults."""

    kind = "adagrad"


@dataclass(frozen=True)
class RowwiseAdagrad(_AnyAdagrad):
    """Adagrad with one sum for each row, which grows by the row's mean squared gradient."""

    kind = "rowwise_adagrad"


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """FTRL-Proximal, with the paper's alpha as `lr`. With the defaults it steps as Adagrad does."""

    kind = "ftrl"
    lr: float = 1e-2
    l1: float = 0.0
    l2: float = 0.0
    beta: float = 0.0
    initial_accumulator_value: float = 0.0
    maximize: bool = False


_KINDS: dict[str, Any] = {
    kind.kind: kind
    for kind in (Normal, Uniform, Constant, AdamW, SGD, Adagrad, RowwiseAdagrad, Ftrl)
}


def from_dict(fields: dict[str, Any]) -> Any:
    """Return the initializer or optimizer that the native library describes."""
    fields = dict(fields)
    if "beta1" in fields:
        fields["betas"] = (fields.pop("beta1"), fields.pop("beta2"))
    return _KINDS[fields.pop("kind")](**fields)


def as_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be settings such as keyrow.AdamW(), got {optimizer!r}")
    return optimizer
