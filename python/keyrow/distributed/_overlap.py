"""Overlaps a sharded lookup's messages with the dense part's work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from keyrow import _torch
from keyrow.nn import EmbeddingCollection, _background
from keyrow.nn._handle import tables
from keyrow.nn._module import TableModule

_streams: dict[torch.device, Any] = {}


def start_lookup(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    """Begin `module(*args, **kwargs)`, and return a function that waits for its result.

    Leave the arguments unchanged until then. Where there is nothing to overlap, as in one process,
    the lookup runs at once. So it does in compiled code, and when a checkpoint runs it again.
    """
    if not isinstance(module, TableModule | EmbeddingCollection):
        raise TypeError(f"module must be a keyrow embedding module, got {type(module)}")
    handle: Any = None if torch.compiler.is_compiling() else next(tables(module), None)
    if handle is None or not handle.table._shard or _torch.backward_pass() != -1:
        result = module(*args, **kwargs)
        return lambda: result

    records, infers = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    side = None
    if handle.is_cuda:
        side = _streams.setdefault(handle.device, torch.cuda.Stream(handle.device))
        side.wait_stream(torch.cuda.current_stream(handle.device))

    def run() -> Any:
        with torch.inference_mode(infers), torch.set_grad_enabled(records):
            if side is None:
                return module(*args, **kwargs)
            with torch.cuda.stream(side):
                _keep_for(side, (args, kwargs))
                return module(*args, **kwargs)

    future = _background.start(run)

    def finish() -> Any:
        result = future.result()
        if side is not None:
            (current := torch.cuda.current_stream(handle.device)).wait_stream(side)
            _keep_for(current, result)
        return result

    return finish


def _keep_for(stream: Any, tensors: Any) -> None:
    for tensor in _torch.pytree.tree_leaves(tensors):
        if isinstance(tensor, Tensor) and tensor.is_cuda and not tensor.is_nested:
            tensor.record_stream(stream)
