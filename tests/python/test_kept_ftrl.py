"""FTRL state that version 0.1.0 stored, in other units than today's, trains on as it did there.

That version made the files with `python test_kept_ftrl.py FOLDER`, on PyTorch 2.11.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import keyrow

KEPT = Path(__file__).parents[1] / "data/ftrl-0.1.0"
KEYS = torch.arange(12)
SETTINGS = {"lr": 0.1, "l1": 2.0}  # About half of the weights are zero.
TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 1e-2}


def gradient(step):
    return torch.from_numpy(np.random.default_rng(step).standard_normal((12, 3), np.float32))


def build():
    dense = torch.nn.ParameterDict({"dense": torch.zeros(12, 3)})
    model = torch.nn.ModuleList([dense, keyrow.nn.Embedding(3, seed=0)])
    return model, keyrow.optim.Ftrl(model.parameters(), **SETTINGS)


def train(model, optimizer, steps):
    for step in steps:
        (model[0]["dense"] + model[1](KEYS)).backward(gradient(step))
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack([model[0]["dense"], model[1](KEYS)]).detach()


def apply(table, steps):
    for step in steps:
        table.lookup(KEYS[step % 2 :: 2])
        table.apply(KEYS[step % 2 :: 2], gradient(step)[:6])
    return table.lookup(KEYS, insert=False)


def from_state_dicts(model, optimizer):
    for part, state in zip((model, optimizer), torch.load(KEPT / "state_dicts.pt"), strict=True):
        part.load_state_dict(state)
    return model, optimizer


def from_shards(model, optimizer):
    keyrow.distributed.load(KEPT, model, optimizer)
    return model, optimizer


def from_pickle(*_):
    return torch.load(KEPT / "pickle.pt", weights_only=False)


@pytest.mark.parametrize("load", [from_state_dicts, from_shards, from_pickle])
def test_a_model_resumes_and_is_not_converted_twice(load, tmp_path):
    model, optimizer = load(*build())
    keyrow.distributed.save(tmp_path, model, optimizer)
    keyrow.distributed.load(tmp_path, model, optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    torch.save((model, optimizer), tmp_path / "pickle")
    rows = train(*torch.load(tmp_path / "pickle", weights_only=False), range(8, 11))
    torch.testing.assert_close(rows, torch.load(KEPT / "expected.pt")["model"], atol=1e-5, rtol=0)
    assert 0.2 < (rows == 0).float().mean() < 0.8


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_chain_resumes_and_goes_on(dtype, tmp_path):
    files = [KEPT / f"{dtype}.safetensors", KEPT / f"{dtype}-delta.safetensors", tmp_path / "next"]
    table = keyrow.Table.load(*files[:2])
    apply(table, [15])
    table.save_delta(files[2])
    rows = apply(keyrow.Table.load(*files), range(16, 20))
    expected = torch.load(KEPT / "expected.pt")[dtype]
    torch.testing.assert_close(rows, expected, atol=TOLERANCES[dtype], rtol=0)


if __name__ == "__main__":
    folder, (model, optimizer) = Path(sys.argv[1]), build()
    train(model, optimizer, range(8))
    keyrow.distributed.save(folder, model, optimizer)
    torch.save((model, optimizer), folder / "pickle.pt")
    torch.save([model.state_dict(), optimizer.state_dict()], folder / "state_dicts.pt")
    expected = {"model": train(model, optimizer, range(8, 11))}
    for dtype in TOLERANCES:
        table = keyrow.Table(3, state_dtype=dtype, optimizer=keyrow.Ftrl(**SETTINGS))
        apply(table, range(14))
        table.save(folder / f"{dtype}.safetensors")
        apply(table, [14])
        table.save_delta(folder / f"{dtype}-delta.safetensors")
        expected[dtype] = apply(table, range(15, 20))
    torch.save(expected, folder / "expected.pt")
