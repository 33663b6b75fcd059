"""The folders of keyrow.distributed.save. checkpoint_ranks.py has what several processes run."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import checkpoint_ranks
import keyrow
from checkpoint_ranks import build, contents, everything, flipped, train
from keyrow import _folder
from keyrow.__main__ import main
from keyrow.distributed import load, save


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Runs all scenarios, since a process takes longer to start than to do one."""
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, checkpoint_ranks.__file__, folder]
    processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(3)]
    assert [process.wait(240) for process in processes] == [0] * 3
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keyrow", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run


def joined(folder, stage):
    results = [torch.load(folder / f"moves_between_counts-{rank}") for rank in range(3)]
    shards = [result[stage] for result in results if stage in result]
    whole = {name: {k: v for shard in shards for k, v in shard[name].items()} for name in shards[0]}
    assert sum(len(shard["brief"]) - 3 for shard in shards) == len(whole["brief"]) - 3 > 150
    return whole


def test_three_ranks_and_the_command(folder, command, tmp_path):
    """One test, so that the processes start only once however the tests are dealt out."""
    saved = joined(folder, "three")
    assert joined(folder, "two") == joined(folder, "back") == saved
    load(folder / "three", *(run := build(1)))
    assert everything(run) == saved
    assert 2900 < sum(torch.load(folder / f"max_rows_holds-{rank}") for rank in range(3)) <= 3000
    load(folder / "fsdp", run[0])
    assert run[0]["head"].weight.tolist() == torch.load(folder / "fsdp_state_is_saved_whole-0")

    facts = json.loads(command("inspect", "--json", folder / "3000"))
    assert (facts["ranks"], [(t["rows"], t["max_rows"]) for t in facts["tables"]]) == (
        3,
        [(3000, 10_000)],
    )
    assert "['brief', 'tied']" in command("inspect", folder / "three")
    assert command("verify", folder / "three") == f"{folder}/three/keyrow-checkpoint-1: whole\n"
    command("merge", folder / "three", "-o", tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["brief.safetensors", "shy.safetensors"]
    for name in ("brief", "shy"):
        assert contents(keyrow.Table.load(tmp_path / f"{name}.safetensors")) == saved[name]


def test_a_tied_table_is_saved_once_in_its_dtype(tmp_path):
    model, _ = train(build(), [0])
    save(tmp_path, model)
    files = sorted(tmp_path.glob("*/*.safetensors"))
    assert len(files) == 2
    arrays = load_file(files[0])
    assert arrays["values"].dtype == torch.bfloat16
    assert torch.equal(arrays["values"].float(), model["tied"].table.lookup(arrays["keys"], False))
    untied, _ = build(1)
    untied["tied"] = keyrow.nn.Embedding(4)
    load(tmp_path, untied)
    assert contents(untied["tied"].table) == contents(model["brief"].table)
    save(tmp_path, untied)
    with pytest.raises(ValueError, match="ties"):
        load(tmp_path, model)


def test_a_flipped_bit_names_its_file_and_changes_nothing(tmp_path, command):
    save(tmp_path, *train(build(), range(2)))
    run = train(build(1), [5])
    before = everything(run)
    files = list(tmp_path.glob("*/*"))
    assert len(files) == 4
    for file in files:
        for at in np.linspace(0, file.stat().st_size - 1, 25, dtype=int):
            flipped(file, at)
            with pytest.raises(ValueError, match=re.escape(str(file))):
                load(tmp_path, *run)
            with pytest.raises(SystemExit, match=re.escape(str(file))):
                command("verify", tmp_path)
            flipped(file, at)
    first, second = sorted(tmp_path.glob("*/*.safetensors"))
    shutil.copy(first, second)
    with pytest.raises(ValueError, match="belongs to another"):
        load(tmp_path, *run)
    assert everything(run) == before


def test_a_dense_part_that_does_not_fit_changes_nothing(tmp_path):
    save(tmp_path, *train(build(), [0]))
    run = train(build(1), [5])
    run[0]["more"] = torch.nn.Linear(1, 1)
    before = everything(run)
    with pytest.raises(RuntimeError, match=r"more\.weight"):
        load(tmp_path, *run)
    assert everything(run) == before


def test_many_blocks_load_into_other_dtypes(tmp_path):
    narrow = keyrow.nn.Embedding(64, dtype="float16", state_dtype="bfloat16")
    narrow.table.optimizer = keyrow.AdamW()
    keys = np.arange(10_000)
    narrow.table.apply(keys, narrow.table.lookup(keys))
    save(tmp_path, narrow)
    load(tmp_path, wide := keyrow.nn.Embedding(64))
    save(tmp_path, wide)
    load(tmp_path, back := keyrow.nn.Embedding(64, dtype="float16", state_dtype="bfloat16"))
    assert (wide.table.dtype, back.table.dtype) == ("float32", "float16")
    expected = narrow.table.export()
    for rows in (wide.table.export(), back.table.export()):
        np.testing.assert_equal(vars(rows), vars(expected))


def test_keep(tmp_path):
    run, states = build(), []
    for step in range(4):
        save(tmp_path, *train(run, [step]), keep=2)
        states.append(everything(run))
        (tmp_path / f"keyrow-checkpoint-{2 * step + 2}").mkdir()  # As a killed save leaves it.
    assert sorted(os.listdir(tmp_path)) == [f"keyrow-checkpoint-{n}" for n in (5, 7, 8)]
    for path, state in ((tmp_path / "keyrow-checkpoint-5", states[2]), (tmp_path, states[3])):
        load(path, *run)
        assert everything(run) == state
    with pytest.raises(ValueError, match="keep"):
        save(tmp_path, *run, keep=0)


def test_a_save_that_another_overtakes_fails(tmp_path, monkeypatch):
    slow, quick = train(build(0), [0]), train(build(1), [1])

    def overtaken(*arguments):
        monkeypatch.undo()
        save(tmp_path, *quick)
        _folder.finish(*arguments)

    monkeypatch.setattr(_folder, "finish", overtaken)
    with pytest.raises(FileNotFoundError, match="other job"):
        save(tmp_path, *slow)
    load(tmp_path, *slow)
    assert everything(slow) == everything(quick)


def test_saves_at_once_leave_a_whole_checkpoint(tmp_path):
    runs = [train(build(seed), [seed]) for seed in range(3)]
    states, reader = list(map(everything, runs)), build()
    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            errors = [job.exception() for job in [pool.submit(save, tmp_path, *r) for r in runs]]
            assert None in errors
            assert all(isinstance(error, FileNotFoundError | None) for error in errors)
            load(tmp_path, *reader)
            assert everything(reader) in states


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_runs_no_code(tmp_path):
    model, optimizer = build()
    optimizer.param_groups[0]["extra"] = MakesFolder(tmp_path / "ran")
    save(tmp_path / "new", model, optimizer)
    with pytest.raises(pickle.UnpicklingError):
        load(tmp_path / "new", model)

    kept = Path(__file__).parents[1] / "data/torch-0.1.0/sharded"
    index = shutil.copytree(kept, tmp_path / "old") / "keyrow-checkpoint-1/.metadata"
    index.write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    with pytest.raises(ValueError, match=r"\.metadata.*mkdir"):
        load(tmp_path / "old", model)
    assert not (tmp_path / "ran").exists()
