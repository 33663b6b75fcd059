"""Carries a whole model from training to a server. Only exporting needs PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from keyrow.serve._served import Served, load

__all__ = ["Served", "export", "export_delta", "load"]

if TYPE_CHECKING:
    from keyrow.serve._export import export, export_delta


def __getattr__(name: str) -> Any:
    if name in ("export", "export_delta"):
        return getattr(importlib.import_module("keyrow.serve._export"), name)
    raise AttributeError(f"module 'keyrow.serve' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
