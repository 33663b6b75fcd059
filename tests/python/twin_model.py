"""A small model, built on keyrow's table or on PyTorch's dense one, for tests that compare them."""

import lightning
import torch
from torch import nn

import keyrow

ROWS = 200
IDS = torch.arange(ROWS).flip(0)  # Each row, because a dense optimizer steps them all.


class Model(lightning.LightningModule):
    def __init__(self, library, seed=0):
        super().__init__()
        self.ours = library is keyrow
        random = torch.Generator().manual_seed(seed)
        weight = torch.randn(ROWS, 8, generator=random, device="cpu")
        self.rows = library.nn.Embedding.from_pretrained(weight, freeze=False)
        self.head = nn.Linear(8, 1)
        nn.init.normal_(self.head.weight, generator=random)
        nn.init.zeros_(self.head.bias)

    def forward(self, ids=IDS):
        return self.head(self.rows(ids)).sin().mean()

    def training_step(self, batch, _):
        return self(batch)

    def configure_optimizers(self):
        optim = keyrow.optim if self.ours else torch.optim
        return optim.AdamW(self.parameters(), lr=0.05, eps=1e-3)

    def other(self):
        return Model(keyrow if self.ours else torch, seed=1)


def weight(model):
    return model.rows.weight


def with_gradient(model):
    model().backward()
    return model


def rows_of(model):
    with torch.no_grad():
        return model.rows(IDS)
