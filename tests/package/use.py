"""What a new user does with an installed keyrow. scripts/check-packages runs this."""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np

import keyrow

package = Path(keyrow.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists()
assert (package / "_core.pyi").exists()


def with_numpy():
    assert importlib.util.find_spec("torch") is None
    table = keyrow.Table(8, optimizer=keyrow.AdamW(lr=0.05, weight_decay=0))
    keys = keyrow.hash_strings(["ad", "user"])
    for _ in range(300):
        table.apply(keys, table.lookup(keys) - 1)
    table.save("table.safetensors")
    np.testing.assert_allclose(keyrow.Table.load("table.safetensors").lookup(keys), 1, atol=0.01)


def with_torch():
    import torch

    embedding = keyrow.nn.Embedding(32)
    optimizer = keyrow.optim.AdamW(embedding.parameters(), lr=0.01)
    ids = torch.randint(2**62, (256, 10))

    @torch.compile(backend="keyrow")
    def errors(ids):
        return embedding(ids).tanh().sum(1) - 1

    for _ in range(100):
        loss = errors(ids).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert loss < 0.01, loss
    assert list(Path(os.environ["KEYROW_CACHE_DIR"]).glob("*.so"))


{"numpy": with_numpy, "torch": with_torch}[sys.argv[1]]()
print("works:", package)
