"""Training on several processes, with each table sharded by key."""

from keyrow.distributed._checkpoint import load, save
from keyrow.distributed._overlap import start_lookup
from keyrow.distributed._parallelize import parallelize, until_all_end

__all__ = ["load", "parallelize", "save", "start_lookup", "until_all_end"]
