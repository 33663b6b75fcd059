"""The `keyrow` command."""

import argparse
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import keyrow
from keyrow import _core
from keyrow._progress import progress


def info(arguments: argparse.Namespace) -> None:
    """Show the version, and what keyrow would use on this machine."""
    facts = {
        "version": importlib.metadata.version("keyrow"),
        "instruction_set": keyrow.instruction_set(),
        "threads": keyrow.get_num_threads(),
        "gpu": ", ".join(_core.gpu_names()) or None,
        "cache_folder": _core.fuse.cache_folder(),
    }
    _show(facts, arguments.json)


def inspect(arguments: argparse.Namespace) -> None:
    """Show what the header of a checkpoint or delta says."""
    header = _core.inspect(arguments.file)
    options = header.pop("options")
    kind = "delta" if header["parent"] else "checkpoint"
    facts = {"kind": kind, "bytes": os.path.getsize(arguments.file)} | header | options
    ids = {name: f"{header[name]:016x}" for name in ("chain", "id", "parent") if header[name]}
    _show(facts | ids, arguments.json)


def verify(arguments: argparse.Namespace) -> None:
    """Check each byte of checkpoints or deltas against their checksums."""
    for path in arguments.files:
        with progress("Verifying", path) as report:
            _core.verify(path, report)
        print(f"{path}: whole")


def merge(arguments: argparse.Namespace) -> None:
    """Apply deltas to their base, and write one checkpoint, which later deltas also follow."""
    table = keyrow.Table.load(arguments.base, *arguments.deltas)
    table.save(arguments.output)
    print(f"{arguments.output}: {len(table)} rows at step {table.step_count}")


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            value = f"{value.pop('kind')}({', '.join(f'{k}={v}' for k, v in value.items())})"
        print(f"{name:16} {'none' if value is None else value}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("keyrow", description="Look into keyrow and its checkpoints.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        return command

    about, inspecting, verifying, merging = map(add, (info, inspect, verify, merge))
    for command in (about, inspecting):
        command.add_argument("--json", action="store_true", help="print JSON")
    inspecting.add_argument("file", metavar="FILE")
    verifying.add_argument("files", metavar="FILE", nargs="+")
    merging.add_argument("base", metavar="BASE")
    merging.add_argument("deltas", metavar="DELTA", nargs="+", help="in the order of saving")
    merging.add_argument("-o", "--output", metavar="FILE", required=True, help="may be BASE")
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    try:
        arguments.run(arguments)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        sys.exit(f"keyrow: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
