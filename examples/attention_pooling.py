"""Attention pooling over a user's history, fused with its table lookup by torch.compile.

A user clicks an item if it is of the same topic as an item in their history. A mean over the
history blurs that one item away, and attention learns to find it.
"""

import copy
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import keyrow

ITEMS, TOPICS, HISTORY, BATCH, DIM, STEPS = 2000, 200, 50, 2048, 32, 400
PADDING = 0


class Ranker(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = keyrow.nn.Embedding(DIM, init=keyrow.Normal(0, 0.3), padding_key=PADDING)
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, history: Tensor, candidate: Tensor) -> Tensor:
        query = self.items(candidate)
        rows = self.items(history)  # [batch, history, dim], which the fused kernel never writes.
        scores = (rows * query[:, None]).sum(2).masked_fill(history == PADDING, -1e4)
        interest = (scores.softmax(1)[..., None] * rows).sum(1)
        logits: Tensor = (interest * query).sum(1) + self.bias
        return logits


def draw() -> tuple[Tensor, Tensor, Tensor]:
    """Return padded histories, candidates and clicks. Item n is of topic n % TOPICS."""
    history = torch.randint(1, ITEMS, (BATCH, HISTORY))
    real = torch.arange(HISTORY) < torch.randint(1, HISTORY + 1, (BATCH, 1))
    related = history[:, 0] % TOPICS + TOPICS * torch.randint(1, ITEMS // TOPICS, (BATCH,))
    candidate = torch.where(torch.rand(BATCH) < 0.5, related, torch.randint(1, ITEMS, (BATCH,)))
    clicks = ((history % TOPICS == candidate[:, None] % TOPICS) & real).any(1)
    raw_id = 0x2545F4914F6CDD1D  # Spreads the numbers over all 64 bits.
    return history * real * raw_id, candidate * raw_id, clicks.float()


def train(name: str, model: Ranker, forward: Callable[..., Tensor]) -> None:
    torch.manual_seed(1)
    optimizer = keyrow.optim.AdamW(model.parameters(), lr=0.02)
    losses, seconds = [], []
    for _ in range(STEPS):
        *ids, clicks = draw()
        start = time.perf_counter()
        loss = functional.binary_cross_entropy_with_logits(forward(*ids), clicks)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    step = sorted(seconds)[STEPS // 2] * 1e3
    print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f}, {step:.1f} ms a step")


def main() -> None:
    torch.manual_seed(0)
    eager = Ranker()
    fused = copy.deepcopy(eager)
    print(keyrow.explain(copy.deepcopy(eager), *draw()[:2]), end="\n\n")
    train("eager", eager, eager)
    train("fused", fused, torch.compile(fused, backend="keyrow"))


if __name__ == "__main__":
    main()
