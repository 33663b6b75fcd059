"""The graphs that bench/fused.py times."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Case:
    """`fn(source, *sides, ids, *more)`. Each call gets new IDs, below `source.shape[axis]`."""

    fn: Function
    source: tuple[int, ...]
    ids: tuple[int, ...]
    sides: list[tuple[int, ...]] = field(default_factory=list)
    dtype: torch.dtype = torch.float32
    id_dtype: torch.dtype = torch.int64
    axis: int = 0
    more: Callable[[], list[Tensor]] = list

    def floats(self, trains: bool, device: str) -> list[Tensor]:
        shapes = (self.source, *self.sides)
        return [
            torch.randn(shape).to(device, self.dtype).requires_grad_(trains) for shape in shapes
        ]

    def draw(self, device: str) -> list[Tensor]:
        ids = torch.randint(self.source[self.axis], self.ids, dtype=self.id_dtype)
        return [x.to(device) for x in (ids, *self.more())]


def scaled_sum(t: Tensor, bias: Tensor, scale: Tensor, i: Tensor) -> Tensor:
    return ((t[i] + bias) * scale).sum(1)


def attention(t: Tensor, query: Tensor, i: Tensor) -> Tensor:
    rows = t[i]
    return ((rows * query).sum(2, keepdim=True).softmax(1) * rows).sum(1)


def masked_mean(t: Tensor, i: Tensor) -> Tensor:
    real = (i % 4 != 0).unsqueeze(-1)
    return (t[i] * real).sum(1) / real.sum(1).clamp(min=1)


def factorization(t: Tensor, i: Tensor) -> Tensor:
    rows = t[i]
    return 0.5 * (rows.sum(1) ** 2 - (rows**2).sum(1)).sum(1)


def ragged(t: Tensor, i: Tensor, offsets: Tensor) -> Tensor:
    return functional.embedding_bag(i, t, offsets, mode="mean").tanh()


def tower(t: Tensor, weight: Tensor, i: Tensor) -> Tensor:
    return (t[i].mean(1) @ weight).relu()


def _steps(*shape: int) -> Callable[[], list[Tensor]]:
    return lambda: [-torch.randint(2, shape)]


def _offsets(bags: int, ids: int) -> Callable[[], list[Tensor]]:
    return lambda: [functional.pad(torch.randint(ids, (bags - 1,)).sort().values, (1, 0))]


M = 1 << 20
BF16, F16, I32 = torch.bfloat16, torch.float16, torch.int32

ROWS = {
    "((T[i] + bias) * scale).sum(1)": Case(scaled_sum, (M, 64), (8192, 32), [(64,), (64,)]),
    "T[i + j].sum(1)": Case(
        lambda t, i, j: t[i + j].sum(1), (M, 64), (8192, 32), more=_steps(8192, 32)
    ),
    "(T[i] * query).sum(2)": Case(
        lambda t, q, i: (t[i] * q).sum(2), (M, 64), (8192, 32), [(8192, 1, 64)]
    ),
    "T[i].amax(1)": Case(lambda t, i: t[i].amax(1), (M, 64), (8192, 32)),
    "mean, dim 16, int32 ids": Case(
        lambda t, i: t[i].mean(1), (4 * M, 16), (16384, 26), id_dtype=I32
    ),
    "weighted sum, dim 128, bfloat16": Case(
        lambda t, w, i: (t[i] * w).sum(1), (M, 128), (4096, 50), [(4096, 50, 1)], BF16
    ),
    "masked mean, dim 100": Case(masked_mean, (M // 2, 100), (4096, 40)),
    "amin, dim 32, float16": Case(lambda t, i: t[i].amin(1), (2 * M, 32), (16384, 20), dtype=F16),
    "squared distance, dim 256": Case(
        lambda t, q, i: (t[i] - q).square().sum(2), (M // 4, 256), (1024, 64), [(1024, 1, 256)]
    ),
    "attention pooling, dim 64": Case(attention, (M, 64), (4096, 50), [(4096, 1, 64)]),
    "factorization machine, dim 8": Case(factorization, (4 * M, 8), (8192, 39)),
    "prod of sigmoids, dim 48": Case(lambda t, i: t[i].sigmoid().prod(1), (M, 48), (32768, 4)),
    "ragged mean, dim 258": Case(ragged, (M // 4, 258), (100_000,), more=_offsets(4096, 100_000)),
    "unpooled relu, dim 24": Case(lambda t, b, i: (t[i] + b).relu(), (M, 24), (8192, 16), [(24,)]),
}

OTHERS = {
    "gather(x.abs(), 1, i).exp()": Case(
        lambda x, i: x.abs().gather(1, i).exp(), (4096, 1024), (4096, 1024), axis=1
    ),
    "gather(x.exp(), 1, i), 8x larger": Case(
        lambda x, i: x.exp().gather(1, i), (2048, 128), (2048, 1024), axis=1
    ),
    "gather(x, 0, i).sum(1)": Case(lambda x, i: x.gather(0, i).sum(1), (4096, 256), (8192, 256)),
    "gather(x, 1, i), 3 a row": Case(
        lambda x, i: x.gather(1, i) * 2, (M // 8, 50), (M // 8, 3), axis=1
    ),
    "scalar weights, w[i].sum(1)": Case(lambda w, i: w[i].sum(1), (4 * M,), (16384, 39)),
    "gather, bfloat16": Case(
        lambda x, i: x.gather(1, i) + 1, (512, 4000), (512, 2000), dtype=BF16, axis=1
    ),
    "embedding_bag alone": Case(
        lambda t, i: functional.embedding_bag(i, t, mode="sum"), (M, 64), (8192, 32)
    ),
    "T[i] alone": Case(lambda t, i: t[i], (M, 64), (65536,)),
    "T[i].sum()": Case(lambda t, i: t[i].sum(), (M, 64), (8192, 32)),
    "cached table, sum": Case(lambda t, i: t[i].sum(1), (500, 32), (8192, 32)),
    "cached table, dot": Case(
        lambda t, q, i: (t[i] * q).sum(2), (500, 64), (4096, 32), [(4096, 1, 64)]
    ),
    "cached table, tanh": Case(lambda t, i: t[i].tanh().sum(1), (500, 20), (4096, 32)),
    "dim 3, sum": Case(lambda t, i: t[i].sum(1), (M, 3), (8192, 32)),
    "dim 2048, sum": Case(lambda t, i: t[i].sum(1), (32768, 2048), (512, 16)),
    "tower": Case(tower, (M, 64), (1024, 32), [(64, 64)]),
    "small tower": Case(tower, (M, 64), (64, 20), [(64, 64)]),
    "tiny tower": Case(tower, (100, 16), (4, 4), [(16, 16)]),
    "small attention pooling": Case(attention, (M, 64), (16, 50), [(16, 1, 64)]),
    "tiny sum": Case(lambda t, i: t[i].sum(1), (100, 16), (4, 4)),
    "tiny gather": Case(lambda x, i: x.gather(1, i).exp(), (5, 8), (4, 6), axis=1),
}

DOTS = {
    name: (ROWS | OTHERS)[name]
    for name in ("(T[i] * query).sum(2)", "squared distance, dim 256", "cached table, dot")
}
