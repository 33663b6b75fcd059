import os
import subprocess
import sys
import textwrap

import numpy as np
import torch

import keyrow

EDGE_KEYS = [0, -1, -2, -3, -4, -(2**63), 2**63 - 1]

LIMIT_ADDRESS_SPACE = """
import resource, numpy as np, keyrow
keyrow.set_num_threads(1)
def allow(extra):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + extra, resource.RLIM_INFINITY))
"""


def random_keys(rng, count):
    return rng.integers(-(2**63), 2**63, count, dtype=np.int64)


def contents(table):
    """The step count, and each key's row and optimizer state as bytes."""
    rows = table.export()
    arrays = np.concatenate([rows.values, *rows.state.values()], axis=1)
    by_key = {key: row.tobytes() for key, row in zip(rows.keys.tolist(), arrays, strict=True)}
    assert len(by_key) == len(table)
    return table.step_count, by_key


def everything(table):
    """All that a table holds and that decides its future, in an order of its own."""
    entries = table._native.export(None, True, True)
    del entries["exported"]
    for name, array in list(entries.items()):
        if isinstance(array, np.ndarray):
            keys = "waiting_keys" if name.startswith("waiting") else "keys"
            order = np.argsort(entries[keys])
            entries["sorted " + name] = array[order].tobytes()
    return table.options, {k: v for k, v in entries.items() if not isinstance(v, np.ndarray)}


def train(table, steps):
    """Take the given steps of one endless, skewed stream, with an erase now and then."""
    for step in steps:
        rng = np.random.default_rng(step)
        keys = (2000 ** rng.random(150)).astype(np.int64) * 2654435761 - 2654435761
        grads = np.sin(table.lookup(keys) * 50) + rng.standard_normal((150, table.dim))
        table.apply(keys, grads)
        if step % 5 == 4:
            table.erase(keys[:10])
    return table


def run_python(code, *args, **env):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Model(torch.nn.Module):
    """An embedding and a dense head. It is called with row numbers, which it maps to IDs."""

    def __init__(self, embedding, ids, dtype):
        super().__init__()
        self.embedding, self.ids = embedding, ids
        self.head = torch.nn.Linear(embedding.embedding_dim, 1, dtype=dtype)

    def forward(self, rows, *args):
        return self.head(self.embedding(self.ids[rows], *args)).sin().sum()

    def rows(self):
        if isinstance(self.embedding, keyrow.nn.Embedding | keyrow.nn.EmbeddingBag):
            return self.embedding.table.lookup(self.ids, insert=False)
        return self.embedding.weight.detach()


class Twins:
    """A keyrow model, and an equal one of stock PyTorch, in float64 unless told otherwise."""

    size = 12

    def __init__(self, kind="Embedding", dim=5, dtype=torch.float64, options=None, **settings):
        options = options or {}
        settings = {"lr": 0.05, "eps": 1e-3} | settings
        ids = torch.tensor(EDGE_KEYS + [2**53 + i for i in range(self.size - len(EDGE_KEYS))])
        ours = getattr(keyrow.nn, kind)(dim, init=keyrow.Normal(0, 1), **options)
        theirs = getattr(torch.nn, kind).from_pretrained(
            ours.table.lookup(ids).to(dtype), freeze=False, **options
        )
        self.ours = Model(ours, ids, torch.float32)
        self.theirs = Model(theirs, torch.arange(self.size), dtype)
        self.theirs.head.load_state_dict(self.ours.head.state_dict())
        self.both = [
            (self.ours, keyrow.optim.AdamW(self.ours.parameters(), **settings)),
            (self.theirs, torch.optim.AdamW(self.theirs.parameters(), **settings)),
        ]

    def batch(self):
        """30 row numbers that cover each row, because a dense AdamW steps them all."""
        rows = torch.cat([torch.arange(self.size), torch.randint(self.size, (30 - self.size,))])
        return rows[torch.randperm(30)]

    def train(self, backward, steps=5):
        """Train both with backward(model, rows), and compare them after each step."""
        for _ in range(steps):
            rows = self.batch()
            for model, optimizer in self.both:
                backward(model, rows)
                optimizer.step()
                optimizer.zero_grad()
            self.assert_close()

    def assert_close(self):
        assert_close(self.ours.rows(), self.theirs.rows())
        assert_close(self.ours.head.weight, self.theirs.head.weight)


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False)
