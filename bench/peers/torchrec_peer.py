"""TorchRec's parts, joined as its sharded modules join them, but with no process group.

Its unsharded modules would make a dense gradient for each table, and be far slower.
"""

from typing import Any

import torch
from dense_parts import LR, after_lookup, trainer
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from torch import Tensor
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.modules import mc_modules

EVICTION_INTERVAL = 50


class Model:
    """FBGEMM's tables with Adagrad fused in, behind a hash or behind managed collisions.

    With `keys`, collisions are managed, and those are shown first in batches of `batch` a table.
    """

    def __init__(self, model: str, values: Any, keys: Any, batch: int) -> None:
        tables, self.rows, dim = values.shape
        place = (EmbeddingLocation.HOST, training.ComputeDevice.CPU)
        self.tables = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(self.rows, dim, *place)] * tables,
            optimizer=EmbOptimType.EXACT_ADAGRAD,
            learning_rate=LR,
            eps=1e-10,
        )
        for weight, own in zip(self.tables.split_embedding_weights(), values, strict=True):
            weight.copy_(torch.from_numpy(own))
        self.names = [f"f{n}" for n in range(tables)]
        self.collisions = None if keys is None else self._managed(dim)
        if keys is not None:  # Until the first eviction, all IDs would share one row.
            for places in torch.arange(EVICTION_INTERVAL * batch).view(-1, batch):
                self._rows(torch.from_numpy(keys)[:, places % self.rows].flatten())
            popular = self._rows(torch.from_numpy(keys[:, :batch]).flatten())
            assert len(popular[:batch].unique()) > 0.99 * batch, "the IDs were not admitted"
        self.rest, optimizer = after_lookup(model, compiles=True)
        self.run = trainer(self._loss, optimizer)

    def _managed(self, dim: int) -> Any:
        modules = {
            name: mc_modules.MCHManagedCollisionModule(
                self.rows, torch.device("cpu"), mc_modules.LFU_EvictionPolicy(), EVICTION_INTERVAL
            )
            for name in self.names
        }
        configs = [
            EmbeddingBagConfig(self.rows, dim, name, feature_names=[name]) for name in modules
        ]
        return mc_modules.ManagedCollisionCollection(modules, configs)

    def prepare(self, batch: Any) -> list[Tensor]:
        return list(map(torch.from_numpy, batch))

    def _rows(self, ids: Tensor) -> Any:
        if self.collisions is None:
            return ids % self.rows
        sizes = [len(ids) // len(self.names)] * len(self.names)
        batch = KeyedJaggedTensor(
            self.names, ids, lengths=torch.ones_like(ids), length_per_key=sizes
        )
        return self.collisions(batch).values()

    def _loss(self, ids: Tensor, *rest: Tensor) -> Any:
        # On the CPU these tables only pool, so each ID is a bag.
        return self.rest(self.tables(self._rows(ids), torch.arange(len(ids) + 1)), *rest)
