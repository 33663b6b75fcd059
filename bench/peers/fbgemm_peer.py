"""FBGEMM's table-batched embeddings on the CPU. They are static, and take row numbers."""

from typing import Any

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from torch import Tensor


class Step:
    """Sum pooling, with row-wise Adagrad fused into the backward pass."""

    def __init__(self, values: Any, bag: int, grad: Any, lr: float) -> None:
        self.module = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(*values.shape, EmbeddingLocation.HOST, training.ComputeDevice.CPU)],
            optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=lr,
            eps=1e-10,
        )
        self.weight = self.module.split_embedding_weights()[0]
        self.weight.copy_(torch.from_numpy(values))
        self.grad = torch.from_numpy(grad)
        self.offsets = torch.arange(len(grad) + 1) * bag

    prepare = staticmethod(torch.from_numpy)

    def run(self, rows: Tensor) -> None:
        self.module(rows, self.offsets).backward(self.grad)

    def lookup(self, rows: Any) -> Any:
        return self.weight.numpy()[rows]


class Pool:
    """Sum pooling of float32 rows by the inference module."""

    def __init__(self, values: Any, offsets: Any) -> None:
        self.module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", *values.shape, SparseType.FP32, EmbeddingLocation.HOST)],
            device="cpu",
            output_dtype=SparseType.FP32,
        )
        self.module.initialize_weights()
        weight = self.module.split_embedding_weights()[0][0]
        weight.copy_(torch.from_numpy(values).view(torch.uint8))
        self.offsets = torch.from_numpy(offsets).int()

    def prepare(self, rows: Any) -> Tensor:
        return torch.from_numpy(rows).int()

    def run(self, rows: Tensor) -> Any:
        return self.module(rows, self.offsets)
