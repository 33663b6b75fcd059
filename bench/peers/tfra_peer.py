"""TensorFlow Recommenders Addons: a dynamic table on libcuckoo, with Adam, inside tf.function."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding


class Step:
    def __init__(self, keys: Any, values: Any, bag: int, grad: Any) -> None:
        dim = values.shape[1]
        layer = dynamic_embedding.keras.layers.Embedding(dim, init_capacity=len(keys), name="table")
        self.table = layer.params
        self.table.upsert(keys, values)
        optimizer = dynamic_embedding.DynamicEmbeddingOptimizer(
            tf.keras.optimizers.legacy.Adam(1e-3, epsilon=1e-8)
        )
        segments = tf.constant(np.repeat(np.arange(len(grad), dtype=np.int32), bag))
        seed = tf.constant(grad)

        def step(ids: Any) -> None:
            with tf.GradientTape() as tape:
                # As its embedding_lookup_sparse does, which never writes out a row for each ID.
                distinct, positions = tf.unique(ids)
                pooled = tf.sparse.segment_sum(layer(distinct), positions, segments)
            variables = layer.trainable_variables
            optimizer.apply_gradients(
                zip(tape.gradient(pooled, variables, seed), variables, strict=True)
            )

        layer.with_unique = False
        self.run = tf.function(step)

    prepare = staticmethod(tf.constant)

    def lookup(self, keys: Any) -> Any:
        return self.table.lookup(keys).numpy()
