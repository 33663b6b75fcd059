"""Shows long file operations on a terminal."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Path = str | os.PathLike[str]


@contextmanager
def progress(action: str, path: Path) -> Iterator[Callable[[int, int], None]]:
    """Yield what the native library reports its bytes to. It reports only once a call lasts."""
    name = f"{action} {os.path.basename(os.fsdecode(path))}"
    bar: Any = None

    def report(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            from tqdm import tqdm

            options = {"unit": "B", "unit_scale": True, "leave": False, "delay": 0.3}
            bar = stack.enter_context(tqdm(desc=name, disable=None, **options))
        bar.total = total
        bar.update(done - bar.n)

    with ExitStack() as stack:
        yield report
