"""PyTorch modules whose rows are keyed by raw 64-bit IDs."""

from keyrow.nn._collection import EmbeddingCollection
from keyrow.nn._embedding import Embedding, EmbeddingBag
from keyrow.nn._handle import dense, tables

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingCollection", "dense", "tables"]
