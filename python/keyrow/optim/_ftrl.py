"""FTRL-Proximal for tables and dense parameters together."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from keyrow import _settings
from keyrow.optim._base import Group, TableOptimizer, gradients


class Ftrl(TableOptimizer):
    """FTRL-Proximal, whose `l1` sets weights with little evidence to exactly zero.

    The settings are those of `keyrow.Ftrl`. Dense parameters follow the same formula.
    """

    _kind = _settings.Ftrl

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        l1: float = 0,
        l2: float = 0,
        beta: float = 0,
        initial_accumulator_value: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, (lr, l1, l2, beta, initial_accumulator_value, maximize))

    def _step_dense(self, group: Group, parameters: list[Tensor]) -> None:
        lr, initial = float(group["lr"]), group["initial_accumulator_value"]
        for parameter, grad in zip(parameters, gradients(parameters), strict=True):
            state = self.state[parameter]
            if not state:
                state.update(z=torch.zeros_like(parameter), n=torch.zeros_like(parameter))
            before = (state["n"] + initial).sqrt()
            after = (state["n"].addcmul_(grad, grad) + initial).sqrt()
            state["z"] += (-lr if group["maximize"] else lr) * grad + (before - after) * parameter
            shrunk = -torch.nn.functional.softshrink(state["z"], lr * group["l1"])
            scale = after + (group["beta"] + lr * group["l2"])
            parameter.copy_(torch.where(scale == 0, parameter, shrunk / scale))
