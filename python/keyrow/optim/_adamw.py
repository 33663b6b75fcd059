"""AdamW for tables and dense parameters together."""

from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from keyrow import _settings
from keyrow.optim._base import Group, TableOptimizer

_SETTINGS = ("lr", "betas", "eps", "weight_decay", "amsgrad", "maximize")
_read_settings = itemgetter(*_SETTINGS)


class AdamW(TableOptimizer):
    """`torch.optim.AdamW` for a model with keyrow tables.

    A table's rows move and decay only in the steps that touch them. `foreach` and `fused` choose
    PyTorch's implementation for the dense parameters.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = (lr, betas, eps, weight_decay, amsgrad, maximize)
        defaults: dict[str, Any] = dict(zip(_SETTINGS, settings, strict=True))
        super().__init__(params, defaults | {"foreach": foreach, "fused": fused})

    def _settings(self, group: Group) -> _settings.AdamW:
        return _settings.AdamW(*_read_settings(group))

    def _step_dense(self, group: Group, parameters: list[Tensor]) -> None:
        moments = ["exp_avg", "exp_avg_sq"] + (["max_exp_avg_sq"] if group["amsgrad"] else [])
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                device = parameter.device if group["fused"] else "cpu"
                state["step"] = torch.zeros((), dtype=torch.float32, device=device)
                state.update({name: torch.zeros_like(parameter) for name in moments})
        adamw(
            parameters,
            [p.grad for p in parameters if p.grad is not None],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states if group["amsgrad"]],
            [state["step"] for state in states],
            foreach=group["foreach"],
            fused=group["fused"],
            has_complex=any(p.is_complex() for p in parameters),
            amsgrad=group["amsgrad"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=group["maximize"],
        )
