"""What all contenders of bench/models.py share. It needs only PyTorch, in any environment.

A model's sparse part turns raw IDs into a row for each sample, and its dense part does the rest.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LR = 0.01


def mlp(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())][:-1])


class Dlrm(nn.Module):
    """The sizes of the DLRM paper's model for Criteo's Kaggle data."""

    FEATURES, DIM, NUMBERS = 26, 16, 13

    def __init__(self) -> None:
        super().__init__()
        first, second = torch.tril_indices(self.FEATURES + 1, self.FEATURES + 1, -1)
        self.pairs = first * (self.FEATURES + 1) + second
        self.bottom = mlp(self.NUMBERS, 512, 256, 64, self.DIM)
        self.top = mlp(self.DIM + len(self.pairs), 512, 256, 1)

    def forward(self, pooled: Tensor, numbers: Tensor) -> Tensor:
        own = self.bottom(numbers).relu()
        rows = torch.cat([own, pooled], 1).unflatten(1, (-1, self.DIM))
        products = (rows @ rows.mT).flatten(1).index_select(1, self.pairs)
        logits: Tensor = self.top(torch.cat([own, products], 1))
        return logits[:, 0]


class Din(nn.Module):
    """The top layers of the Deep Interest Network, on a candidate and the user's interest in it."""

    DIM, NUMBERS = 64, 13

    def __init__(self) -> None:
        super().__init__()
        self.top = mlp(2 * self.DIM + self.NUMBERS, 200, 80, 1)

    def forward(self, pooled: Tensor, numbers: Tensor) -> Tensor:
        logits: Tensor = self.top(torch.cat([pooled, numbers], 1))
        return logits[:, 0]


def attend(history: Tensor, candidates: Tensor, lengths: Tensor) -> Tensor:
    """Return each candidate beside the softmax attention of it over its ragged history."""
    sample = torch.repeat_interleave(lengths, output_size=history.shape[0])
    scores = (history * candidates.index_select(0, sample)).sum(1) / Din.DIM**0.5
    peaks = torch.segment_reduce(scores.detach(), "max", lengths=lengths)
    weights = (scores - peaks.index_select(0, sample)).exp()
    totals = torch.segment_reduce(weights, "sum", lengths=lengths)
    terms = (weights / totals.index_select(0, sample))[:, None] * history
    return torch.cat([candidates, torch.zeros_like(candidates).index_add(0, sample, terms)], 1)


def dense_part(model: str) -> nn.Module:
    """Each call gives the same first weights."""
    torch.manual_seed(0)
    return Dlrm() if model == "dlrm" else Din()


def loss_of(dense: nn.Module, pooled: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(dense(pooled, numbers), labels)


def trainer(
    loss: Callable[..., Tensor], *optimizers: torch.optim.Optimizer
) -> Callable[[Sequence[Any]], Tensor]:
    def train(batch: Sequence[Any]) -> Tensor:
        value = loss(*batch)
        value.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return value.detach()

    return train


def after_lookup(model: str, compiles: bool) -> tuple[Callable[..., Tensor], torch.optim.Optimizer]:
    """Return a peer's loss as a function of the rows that it looked up, and its dense optimizer."""
    dense = dense_part(model)

    def loss(rows: Tensor, lengths: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        if model == "attention":
            samples = labels.shape[0]
            rows = attend(rows[:-samples], rows[-samples:], lengths[:samples])
        return loss_of(dense, rows, numbers, labels)

    optimizer = torch.optim.Adagrad(dense.parameters(), LR, fused=True)
    return torch.compile(loss) if compiles else loss, optimizer
