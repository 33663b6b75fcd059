"""What version 0.1.0 stored still loads, and trains on as it did there.

That version made the files with `python test_kept_files.py FOLDER`, alone and under torchrun.
The shards come from PyTorch 2.11, which cannot read the index that a later one writes.
"""

import os
import sys
from pathlib import Path

import pytest
import torch

import keyrow

KEPT = Path(__file__).parents[1] / "data/torch-0.1.0"


def build():
    torch.manual_seed(0)
    tables = {"a": {"dim": 2, "admit_after": 2}, "b": {"dim": 3, "mode": "max", "max_rows": 40}}
    model = torch.nn.ModuleDict(
        {
            "one": keyrow.nn.Embedding(2, dtype="bfloat16", rounding="nearest"),
            "bag": keyrow.nn.EmbeddingBag(2, padding_key=0),
            "many": keyrow.nn.EmbeddingCollection(tables, {"c": "a"}),
            "head": torch.nn.Linear(11, 1),
        }
    )
    return model, [
        keyrow.optim.AdamW([*model["one"].parameters(), *model["many"].parameters()], lr=0.1),
        keyrow.optim.Ftrl([*model["bag"].parameters(), *model["head"].parameters()], 0.1, 0.01),
    ]


def train(model, optimizers, steps):
    for step in steps:
        ids = (torch.arange(12).view(4, 3) * (step + 1) % 9) << 40
        many = model["many"]({"a": ids, "b": ids, "c": ids[:, 0]})
        rows = torch.cat([model["one"](ids).sum(1), model["bag"](ids), *many.values()], 1)
        (model["head"](rows) - 1).square().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return rows.detach()


def from_state_dicts(model, optimizers):
    saved = torch.load(KEPT / "state_dicts.pt")
    for part, state in zip([model, *optimizers], saved, strict=True):
        part.load_state_dict(state)
    return model, optimizers


def from_shards(model, optimizers):
    keyrow.distributed.load(KEPT / "sharded", model, optimizers)
    return model, optimizers


def from_shards_of_format_2(model, optimizers):
    """Two ranks loaded the earlier shards, and saved these."""
    keyrow.distributed.load(KEPT.parent / "sharded-format2", model, optimizers)
    return model, optimizers


def from_pickle(*_):
    return torch.load(KEPT / "pickle.pt", weights_only=False)


@pytest.mark.parametrize(
    "load", [from_state_dicts, from_shards, from_shards_of_format_2, from_pickle]
)
def test_a_stored_run_resumes(load):
    expected = torch.load(KEPT / ("sharded.pt" if "shards" in load.__name__ else "alone.pt"))
    torch.testing.assert_close(train(*load(*build()), range(3, 6)), expected, atol=1e-5, rtol=0)


if __name__ == "__main__":
    folder, (model, optimizers) = Path(sys.argv[1]), build()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        keyrow.distributed.parallelize(model)
        train(model, optimizers, range(3))
        keyrow.distributed.save(folder / "sharded", model, optimizers)
        rows = train(model, optimizers, range(3, 6))
        if os.environ["RANK"] == "0":
            torch.save(rows, folder / "sharded.pt")
    else:
        train(model, optimizers, range(3))
        torch.save((model, optimizers), folder / "pickle.pt")
        torch.save([part.state_dict() for part in (model, *optimizers)], folder / "state_dicts.pt")
        torch.save(train(model, optimizers, range(3, 6)), folder / "alone.pt")
