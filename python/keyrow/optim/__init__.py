"""PyTorch optimizers for models that hold keyrow tables."""

from keyrow.optim._adagrad import Adagrad, RowwiseAdagrad
from keyrow.optim._adamw import AdamW
from keyrow.optim._averaged import AveragedModel
from keyrow.optim._ftrl import Ftrl
from keyrow.optim._sgd import SGD

__all__ = ["SGD", "Adagrad", "AdamW", "AveragedModel", "Ftrl", "RowwiseAdagrad"]
