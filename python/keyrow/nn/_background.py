"""Runs lookups on their own thread, so that their messages travel while the caller computes."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

_own = threading.local()
# One thread, so that the lookups keep the order in which they were started, on all ranks.
_thread = ThreadPoolExecutor(1, "keyrow", lambda: setattr(_own, "in_background", True))
_pending: set[Future[Any]] = set()


def start(work: Callable[[], Any]) -> Future[Any]:
    future = _thread.submit(work)
    _pending.add(future)
    future.add_done_callback(_pending.discard)
    return future


def catch_up() -> None:
    """Wait for the lookups that were started, so that what follows comes after them."""
    if _pending and not hasattr(_own, "in_background"):
        wait(_pending.copy())
