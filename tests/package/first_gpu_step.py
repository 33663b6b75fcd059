"""One step on a GPU beside one on the CPU: the first verdict of scripts/gpu-check."""

import torch

import keyrow


def step(device):
    table = keyrow.Table(16, device=device, optimizer=keyrow.AdamW(), seed=1)
    keys = torch.arange(1000, device=device) % 300
    table.apply(keys, table.lookup(keys) + 1)
    return table.lookup(keys).cpu()


print("keyrow", keyrow.__file__, "PyTorch", torch.__version__, flush=True)
torch.testing.assert_close(step("cuda"), step("cpu"))
