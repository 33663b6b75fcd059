"""The `torch.compile` back end that fuses gathers with the arithmetic around them."""

from keyrow.fuse._backend import backend
from keyrow.fuse._explain import KernelReport, Report, explain
from keyrow.fuse._native import cache_folder

__all__ = ["KernelReport", "Report", "backend", "cache_folder", "explain"]
