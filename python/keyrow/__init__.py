"""Collision-free embedding tables keyed by raw 64-bit IDs.

`keyrow.nn`, `keyrow.optim`, `keyrow.distributed` and `keyrow.explain` import PyTorch on first use.
So does `keyrow.serve` to export a model. The rest needs only NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keyrow import ascend
from keyrow._columns import Bags, to_bags
from keyrow._rows import Rows
from keyrow._runtime import get_include, get_num_threads, instruction_set, set_num_threads
from keyrow._settings import SGD, Adagrad, AdamW, Constant, Ftrl, Normal, RowwiseAdagrad, Uniform
from keyrow._stats import Stats
from keyrow._table import Table
from keyrow._text import hash_strings

__all__ = [
    "SGD",
    "Adagrad",
    "AdamW",
    "Bags",
    "Constant",
    "Ftrl",
    "Normal",
    "Rows",
    "RowwiseAdagrad",
    "Stats",
    "Table",
    "Uniform",
    "ascend",
    "get_include",
    "get_num_threads",
    "hash_strings",
    "instruction_set",
    "set_num_threads",
    "to_bags",
]

if TYPE_CHECKING:
    from keyrow import distributed as distributed
    from keyrow import nn as nn
    from keyrow import optim as optim
    from keyrow import serve as serve
    from keyrow.fuse import explain as explain


def __getattr__(name: str) -> Any:
    if name in ("distributed", "nn", "optim", "serve"):
        return importlib.import_module(f"keyrow.{name}")
    if name == "explain":
        return importlib.import_module("keyrow.fuse").explain
    raise AttributeError(f"module 'keyrow' has no attribute {name!r}")
