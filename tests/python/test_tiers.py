"""Tables with tiers give the bits of plain ones. tests/cpp/model has the random calls."""

import copy
import os
import pickle
import threading

import numpy as np
import pytest
import torch

import keyrow
from helpers import everything, random_keys, run_python, train


def held(table):
    return everything(table)[1]


@pytest.fixture
def tiers(tmp_path):
    return {"cache_rows": 120, "spill": tmp_path / "spill"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("optimizer", [keyrow.AdamW(), keyrow.RowwiseAdagrad(), keyrow.SGD()])
def test_training_and_files_have_the_bits_of_a_plain_table(tmp_path, tiers, optimizer, dtype):
    options = {"optimizer": optimizer, "dtype": dtype, "state_dtype": dtype, "max_rows": 500}
    files = {}
    for name, own in (("plain", {}), ("tiered", tiers)):
        table = train(keyrow.Table(12, **options, **own), range(15))
        paths = [tmp_path / f"{name}{i}" for i in range(2)]
        table.save(paths[0])
        table.publish(tmp_path / name, "int8")
        train(table, range(15, 20)).save_delta(paths[1])
        loaded = train(keyrow.Table.load(*paths, **own), range(20, 25))
        served = keyrow.Table.open(tmp_path / name)
        files[name] = [path.read_bytes() for path in paths], held(loaded), held(served)
    assert files["tiered"] == files["plain"]
    assert (loaded.options.cache_rows, loaded.options.spill) == (120, str(tiers["spill"]))
    assert keyrow.Table.load(paths[0]).options.cache_rows is None


def test_copies_and_pickles_keep_the_tiers(tiers):
    table = keyrow.Table(5, optimizer=keyrow.AdamW(), **tiers)
    keys = random_keys(np.random.default_rng(0), 3000)
    table.apply(keys, table.lookup(keys))
    for other in (copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        assert everything(other) == everything(table)


def test_the_cache_keeps_popular_rows_and_bounds_memory(tiers):
    table = keyrow.Table(1024, **tiers)
    rng = np.random.default_rng(0)
    keys = random_keys(rng, 3000)
    table.lookup(keys)
    for cold in np.split(keys[:2000], 50):
        table.lookup(np.concatenate([keys[-60:], cold]))
    stats = table.stats()
    assert stats.hits == 5000
    assert 49 * 60 <= stats.cache_hits <= 50 * 60 + 40
    assert table.nbytes < 3000 * 4096 / 8


def test_a_collection_trains_and_resumes_as_a_plain_one(tiers):
    def made(options):
        tables = {"a": 8, "b": {"dim": 3, "mode": "sum"}}
        model = keyrow.nn.EmbeddingCollection(tables, concat=True, seed=1, **options)
        return model, keyrow.optim.AdamW(model.parameters(), lr=0.1)

    def run(options):
        torch.manual_seed(0)
        batches = [
            {"a": torch.randint(900, (64,)), "b": torch.randint(900, (64, 3))} for _ in range(9)
        ]
        model, optimizer = made(options)
        for step in range(8):
            model.prefetch(batches[step + 1])
            model(batches[step]).sin().sum().backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
            if step == 5:
                saved = model.state_dict(), optimizer.state_dict()
                model, optimizer = made(options)
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
        return [held(table) for table in model.tables.values()]

    assert run(tiers) == run({})


def test_a_module_prefetches_each_form_of_input(tiers):
    plain, tiered = (keyrow.nn.EmbeddingBag(4, seed=1, **own) for own in ({}, tiers))
    keys, offsets = torch.arange(600), torch.tensor([0, 40])
    tiered(keys, offsets)
    nested = torch.nested.nested_tensor([keys[:3], keys[3:9]], layout=torch.jagged)
    for arguments in ((nested,), (keys[100:200], offsets), (keys[300:400].view(4, 25),)):
        plain.prefetch(*arguments)
        tiered.prefetch(*arguments)
        assert torch.equal(tiered(*arguments), plain(*arguments))


def test_a_save_holds_one_moment_while_another_thread_trains(tmp_path, tiers):
    table = keyrow.Table(256, optimizer=keyrow.SGD(lr=1), init=keyrow.Constant(0), **tiers)
    groups = np.arange(8000).reshape(80, 100)
    for keys in groups:
        table.lookup(keys)
    saver = threading.Thread(target=table.save, args=[tmp_path / "table"])
    saver.start()
    while saver.is_alive():
        table.apply(groups[table.step_count * 7 % 80], -np.ones((100, 256)))
    loaded = keyrow.Table.load(tmp_path / "table")
    steps = np.bincount(np.arange(loaded.step_count) * 7 % 80, minlength=80)
    assert (loaded.lookup(groups) == steps[:, None, None]).all()


def test_a_full_disk_and_a_fork_raise_and_lose_nothing(tmp_path):
    code = """
        import os, resource, sys, numpy as np, keyrow
        table = keyrow.Table(256, cache_rows=100, spill=sys.argv[1])
        batches = np.arange(5000).reshape(50, 100)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        try:
            for keys in batches:
                table.assign(keys, keys[:, None] * np.ones(256))
        except OSError as error:
            print(error.filename == sys.argv[1], len(table) == keys[0] > 0, flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        table.prefetch(batches[0])
        if os.fork() == 0:
            for use in (lambda: table.lookup([1], insert=False), table.export):
                try:
                    use()
                except RuntimeError as error:
                    print("forked child" in str(error), flush=True)
            del table
            sys.exit()
        keys = np.arange(len(table))
        print(os.wait()[1] == 0, (table.lookup(keys) == keys[:, None]).all())
        print(os.listdir(sys.argv[1]))
    """
    assert run_python(code, tmp_path).split() == ["True"] * 6 + ["[]"]


def test_one_full_disk_in_a_collection_loses_no_row_of_any_table(tmp_path):
    code = """
        import resource, sys, torch, keyrow
        keyrow.set_num_threads(4)
        dims = {"a": 4, "b": 4, "wide": 256, "c": 4, "d": 4}
        def made(**tiers):
            return keyrow.nn.EmbeddingCollection(dims, concat=True, seed=0, **tiers)
        plain, tiered = made(), made(cache_rows=100, spill=sys.argv[1])
        ids = torch.arange(5000)[:, None].expand(-1, 5)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        try:
            for batch in ids.split(100):
                tiered(batch)
        except OSError:
            print({len(table) for table in tiered.tables.values()} == {int(batch[0, 0])})
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print(all(torch.equal(tiered(batch), plain(batch)) for batch in ids.split(100)))
    """
    assert run_python(code, tmp_path) == "True\nTrue\n"


def test_erasing_most_rows_gives_the_disk_back(tiers):
    def on_disk():
        files = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
        own = [f for f in files if os.path.exists(f) and str(tiers["spill"]) in os.readlink(f)]
        return sum(os.stat(file).st_size for file in own)

    table, keys = keyrow.Table(256, **tiers), np.arange(4000)
    rows = np.concatenate([table.lookup(some) for some in np.split(keys, 40)])
    before = on_disk()
    table.erase(keys[200:])
    assert 0 < on_disk() < before / 5
    assert (table.lookup(keys[:200]) == rows[:200]).all()
    del table
    assert on_disk() == 0


def test_bad_options_are_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="spill needs cache_rows"):
        keyrow.Table(4, spill=tmp_path)
    with pytest.raises(ValueError, match="cache_rows must be from 1"):
        keyrow.Table(4, cache_rows=0, spill=tmp_path)
    with pytest.raises(TypeError, match="spill must be the path"):
        keyrow.Table(4, cache_rows=1, spill=True)
    with pytest.raises(OSError, match="file"):
        keyrow.Table(4, cache_rows=1, spill=tmp_path / "file")
