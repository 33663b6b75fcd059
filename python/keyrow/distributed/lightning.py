"""Trains a LightningModule on several processes, with its tables sharded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import TrainerFn
from torch.nn.parallel import DistributedDataParallel

from keyrow import _torch
from keyrow.distributed._checkpoint import load, save
from keyrow.distributed._parallelize import (
    ExchangeDtype,
    replicate_dense,
    shard_tables,
    table_modules,
)


class ShardedStrategy(DDPStrategy):
    """`DDPStrategy`, whose arguments it takes, with each table sharded by key.

    A checkpoint is a folder of `keyrow.distributed.save`, and loads on any number of processes.
    """

    def __init__(self, *, exchange_dtype: ExchangeDtype = "float32", **options: Any) -> None:
        super().__init__(**options)
        self._exchange_dtype = exchange_dtype

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        return True

    @property
    def lightning_restore_optimizer(self) -> bool:
        return False

    @property
    def _module(self) -> Any:
        return self.lightning_module

    def model_to_device(self) -> None:
        super().model_to_device()
        # Each stage comes here, and the first one shards.
        if not any(module.table._shard for module in table_modules(self._module).values()):
            shard_tables(self._module, None, self._exchange_dtype)

    def _setup_model(self, model: torch.nn.Module) -> Any:
        options = {"device_ids": self.determine_ddp_device_ids(), **_torch.ddp_options_of(self)}
        return replicate_dense(model, None, options)

    def _register_ddp_hooks(self) -> None:
        if isinstance(self.model, DistributedDataParallel):
            super()._register_ddp_hooks()

    # The states of the model and the optimizers bypass Lightning's dictionary.

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return {}

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return {}

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        pass

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: str | Path, storage_options: Any = None
    ) -> None:
        optimizers = self.optimizers if "optimizer_states" in checkpoint else None
        save(self.broadcast(filepath), self._module, optimizers, extra=checkpoint)

    def load_checkpoint(
        self, checkpoint_path: str | Path, weights_only: bool | None = None
    ) -> dict[str, Any]:
        optimizers = self.optimizers if self._module.trainer.state.fn == TrainerFn.FITTING else None
        checkpoint: dict[str, Any] = load(self.broadcast(checkpoint_path), self._module, optimizers)
        return checkpoint
