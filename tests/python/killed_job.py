"""What torchrun runs for test_killed_job.py: FOLDER [STEPS].

Without STEPS it saves after each step, and trains until the folder has a file named `stop`.
"""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import keyrow
from checkpoint_ranks import contents


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bounded = keyrow.nn.EmbeddingBag(8, max_rows=3000, admit_after=2)
        self.narrow = keyrow.nn.EmbeddingBag(8, dtype="bfloat16")
        self.head = torch.nn.Linear(8, 1)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, ids):
        return self.head(self.bounded(ids) + self.narrow(ids).tanh())


def main(folder, steps=None):
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    rank = dist.get_rank()
    torch.manual_seed(0)
    plain = Model()
    model = keyrow.distributed.parallelize(plain)
    optimizer = keyrow.optim.AdamW(model.parameters(), lr=0.01)
    if any(folder.glob("*/index.json")):
        keyrow.distributed.load(folder, model, optimizer)
    (folder / f"training-{os.getpid()}").touch()

    stop = torch.tensor(0)
    while not stop:
        random = torch.Generator().manual_seed(2 * int(plain.steps) + rank)
        ids = torch.randint(5000, (256, 4), generator=random)
        (model(ids) - ids[:, :1] % 2).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        plain.steps += 1
        if steps is None:
            (mark := folder / f"saving-{os.getpid()}").touch()
            keyrow.distributed.save(folder, model, optimizer)
            mark.unlink()
        stop.fill_((folder / "stop").exists() or int(plain.steps) == steps)
        dist.broadcast(stop, 0)

    result = [int(plain.steps), [p.tolist() for p in keyrow.nn.dense(plain)]]
    result += [contents(module.table) for module in (plain.bounded, plain.narrow)]
    torch.save(result, folder / f"result-{rank}")
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
