"""Trains a model with keyrow tables under torch.compile, beside an eager twin."""

import copy

import torch
from fusing import ON_EMULATOR

import keyrow
from keyrow.nn._module import TableModule


def assert_trains_alike(model, compile_, batch, sizes=(6, 6, 6)):
    twin = copy.deepcopy(model)
    runs = [(compile_(model), model), (twin, twin)]
    optimizers = [keyrow.optim.SGD(m.parameters(), lr=0.3) for _, m in runs]
    for size in sizes:
        batches = [batch(size), batch(size)]
        for (run, module), optimizer in zip(runs, optimizers, strict=True):
            sum(run(*ids).square().mean() for ids in batches).backward()
            if not ON_EMULATOR:  # There PyTorch would scale a copy of the gradient.
                torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
    assert_same_state(model, twin)


def assert_same_state(model, twin):
    for (name, ours), theirs in zip(model.named_modules(), twin.modules(), strict=True):
        if isinstance(ours, TableModule):
            found, wanted = ours.table.export(), theirs.table.export()
            a, b = found.keys.argsort(), wanted.keys.argsort()
            assert found.keys[a].tolist() == wanted.keys[b].tolist(), name
            assert found.counters[a].tolist() == wanted.counters[b].tolist(), name
            assert ours.state_dict()["clock"] == theirs.state_dict()["clock"], name
            assert ours.table.stats().lookups == theirs.table.stats().lookups, name
            tolerance = 1e-5 if ours.table.dtype == "float32" else 1e-2
            torch.testing.assert_close(found.values[a], wanted.values[b], atol=tolerance, rtol=0)
    for ours, theirs in zip(keyrow.nn.dense(model), keyrow.nn.dense(twin), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def compiled(model):
    return torch.compile(model, backend="keyrow", fullgraph=True)
