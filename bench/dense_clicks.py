"""The click model's dense part alone, under plain DDP: FEATURES DIM BATCH STEPS."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn


class ReadyRows(nn.Module):
    """Takes the place of the tables. Its rows need a gradient, as theirs do."""

    def __init__(self, features: int, dim: int, batch: int) -> None:
        super().__init__()
        self.rows = torch.randn(features, batch, 1 + dim) / 100

    def forward(self, _: object) -> dict[int, Tensor]:
        return {f: rows.detach().requires_grad_() for f, rows in enumerate(self.rows)}


def main(features: int, dim: int, batch: int, steps: int) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    model = import_module("clicks").DeepFM(list(map(str, range(features))), 0, dim)
    model.rows, ranks = ReadyRows(features, dim, batch), 1
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model, ranks = nn.parallel.DistributedDataParallel(model), dist.get_world_size()
    optimizer = torch.optim.AdamW(model.parameters())
    numbers, labels = torch.empty(batch, 0), torch.rand(batch).round()
    start = time.perf_counter()
    for _ in range(steps // ranks):
        nn.functional.binary_cross_entropy_with_logits(model(None, numbers), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    rate = steps // ranks * ranks * batch / (time.perf_counter() - start)
    if os.environ.get("RANK", "0") == "0":
        print(f"{rate:,.0f} samples a second", file=sys.stderr)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
