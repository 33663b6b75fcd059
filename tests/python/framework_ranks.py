"""What each process of test_frameworks.py runs: FOLDER EPOCH, with torchrun's variables set.

Each way of training resumes from its folder, trains that epoch, and saves.
"""

import os
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import keyrow
from keyrow.distributed import load, parallelize, save
from keyrow.distributed.lightning import ShardedStrategy

BATCH, CLIP = 12, 0.05
IDS = torch.randint(40, (4 * BATCH, 3), generator=torch.Generator().manual_seed(0)) << 35


class Model(lightning.LightningModule):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.bag = keyrow.nn.EmbeddingBag(4)
        self.head = torch.nn.Linear(4, 5)

    def forward(self, ids):
        return (self.head(self.bag(ids)) - 1).square().mean()

    def training_step(self, ids):
        return self(ids)

    def test_step(self, ids):
        self.log("loss", self(ids), sync_dist=True)

    def configure_optimizers(self):
        return keyrow.optim.SGD(self.parameters(), lr=0.5, momentum=0.9)


def train(model, optimizer, batches):
    for ids in batches:
        model(ids).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        optimizer.zero_grad()


def with_lightning(folder, epoch, rank, ranks):
    loader = DataLoader(IDS, BATCH // ranks, sampler=range(rank, len(IDS), ranks))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy=ShardedStrategy(),
        max_epochs=epoch + 1,
        gradient_clip_val=CLIP,
        callbacks=ModelCheckpoint(folder, save_last=True, enable_version_counter=False),
        use_distributed_sampler=False,
        logger=False,
        enable_progress_bar=False,
    )
    model = Model(seed=rank + epoch)
    trainer.fit(model, loader, ckpt_path=folder / "last.ckpt" if epoch else None)
    assert trainer.global_step == 4 * (epoch + 1)
    [result] = trainer.test(model, loader, ckpt_path=folder / "last.ckpt", verbose=False)
    torch.save(result["loss"], folder / f"loss-{rank}")


def with_accelerate(folder, epoch, rank, ranks):
    halves = accelerate.DataLoaderConfiguration(split_batches=True)
    accelerator = accelerate.Accelerator(
        cpu=True, dataloader_config=halves, gradient_accumulation_steps=2
    )
    assert accelerator.num_processes == ranks
    plain = Model(seed=rank + epoch)
    model = parallelize(plain)
    optimizer, loader = accelerator.prepare(
        plain.configure_optimizers(), DataLoader(IDS, BATCH // 2)
    )
    if epoch:
        assert load(folder, model, optimizer) == {"epoch": epoch - 1}
    for ids in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(ids))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            optimizer.zero_grad()
    save(folder, model, optimizer, extra={"epoch": epoch})


def with_fsdp(folder, epoch, rank, ranks):
    model = parallelize(Model(seed=rank + epoch), dense="fsdp")
    assert len(model.head.weight.to_local()) < 5
    optimizer = model.configure_optimizers()
    if epoch:
        load(folder, model, optimizer)
    train(model, optimizer, IDS[rank::ranks].split(BATCH // ranks))
    save(folder, model, optimizer)


if __name__ == "__main__":
    place = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    for way in (with_lightning, with_accelerate, with_fsdp):
        way(Path(sys.argv[1], way.__name__), int(sys.argv[2]), *place)
    dist.barrier()
    os._exit(0)
