"""Reads the pickles, state dicts and sharded checkpoints of earlier releases."""

import numpy as np

from keyrow._arrays import Array, on_host

VERSION = 2
"""Of what keyrow stores now. Version 1 has no mark, and there FTRL's `z` is today's times `lr`."""

LEAST_LR = 1e-20
"""FTRL's `z` divides by `lr`, which a schedule may take to 0."""


def upgraded_z(z: Array, lr: float) -> Array:
    return z / max(float(lr), LEAST_LR)


def upgraded_ftrl_state(state: Array, lr: float) -> Array:
    """Return a converted copy of a table's `[n, 2, dim]` state."""
    state = np.asarray(on_host(state)).copy()
    state[:, 0] = upgraded_z(state[:, 0], lr)
    return state
