"""PyTorch optimizers for models that hold keyrow tables."""

from keyrow.optim._adamw import AdamW

__all__ = ["AdamW"]
