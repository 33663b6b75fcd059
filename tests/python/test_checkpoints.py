"""Saving, loading and deltas: what comes back, and what is refused."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import xxhash

import keyrow
from helpers import EDGE_KEYS, contents, everything, train

DATA = Path(__file__).parents[1] / "data"
POLICIES = {"max_rows": 200, "admit_after": 2, "max_waiting": 300}
OPTIONS = [
    {"optimizer": keyrow.AdamW(lr=0.01, amsgrad=True), "seed": 2**64 - 1},
    {"optimizer": keyrow.AdamW(), "dtype": "bfloat16", "state_dtype": "bfloat16", **POLICIES},
    {"optimizer": keyrow.Ftrl(l1=0.1), "dtype": "float16", "eviction": "lfu", **POLICIES},
    {"optimizer": keyrow.RowwiseAdagrad(), "max_rows": 150, "padding_key": 0, "default": 0.1},
    {"optimizer": keyrow.SGD(), "admit_after": 3, "default_key": 0, "init": keyrow.Uniform(0, 1)},
]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chain():
    """A table that has written base, 1 and 2."""
    table = train(keyrow.Table(5, **OPTIONS[1]), range(10))
    table.save("base")
    for number in (1, 2):
        train(table, range(10 * number, 10 * number + 10)).save_delta(str(number))
    return table


def tensors(path):
    with safetensors.safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}


def rewrite_header(source, change):
    """Return a file whose header was changed, with the checksum that the manual describes."""
    data = Path(source).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"]["header_checksum"] = "0" * 16
    change(header)
    text = json.dumps(header, separators=(",", ":")).encode()
    text = len(text).to_bytes(8, "little") + text
    field = b'"header_checksum":"'
    text = text.replace(field + b"0" * 16, field + xxhash.xxh3_64_hexdigest(text).encode())
    Path("changed").write_bytes(text + data[end:])
    return "changed"


@pytest.mark.parametrize("options", OPTIONS)
def test_resuming_gives_the_bits_of_never_stopping(options):
    steady = train(keyrow.Table(5, **options), range(60))
    train(keyrow.Table(5, **options), range(10)).save("base")
    deltas = []
    for start in range(10, 60, 10):
        table = train(keyrow.Table.load("base", *deltas), range(start, start + 10))
        deltas.append(f"delta{start}")
        table.save_delta(deltas[-1])
    assert everything(table) == everything(keyrow.Table.load("base", *deltas)) == everything(steady)


@pytest.mark.parametrize(("dim", "rows"), [(1, 0), (1, 300_000), (3, 7), (64, 9000), (16384, 23)])
def test_files_of_many_blocks_with_holes(dim, rows):
    table = keyrow.Table(dim, optimizer=keyrow.AdamW(), dtype="float16")
    keys = np.r_[EDGE_KEYS, np.arange(1, rows)][:rows]
    table.apply(keys, table.lookup(keys))
    table.erase(keys[rows // 2 :: 3])
    table.save("base")
    assert everything(keyrow.Table.load("base")) == everything(table)
    table.erase(keys[::2])
    table.apply(keys[::5], np.ones((len(keys[::5]), dim)))
    table.save_delta("delta")
    assert everything(keyrow.Table.load("base", "delta")) == everything(table)


def test_the_safetensors_package_opens_a_file_whose_checksums_are_as_documented():
    table = train(keyrow.Table(1501, optimizer=keyrow.AdamW(), dtype="bfloat16"), range(3))
    table.save("base")
    saved, rows = tensors("base"), table.export()
    np.testing.assert_array_equal(saved["keys"], rows.keys)
    np.testing.assert_array_equal(saved["counters"].numpy(), rows.counters)
    np.testing.assert_array_equal(saved["values"].float(), rows.values)
    np.testing.assert_array_equal(saved["state"][:, 1], rows.state["v"])
    with safetensors.safe_open("base", "pt") as file:
        metadata = file.metadata()
    blocks = saved["state"].split(2**20 // (2 * 1501 * 4))
    total = sum(xxhash.xxh3_64_intdigest(b.numpy(), seed=i) for i, b in enumerate(blocks))
    assert len(blocks) > 1
    assert int(metadata["state_checksum"], 16) == total % 2**64
    assert json.loads(metadata["options"])["optimizer"]["kind"] == "adamw"


def test_the_kept_files_of_format_1_open():
    table = keyrow.Table.load(DATA / "format1.safetensors", DATA / "format1-delta.safetensors")
    expected = json.loads((DATA / "format1.json").read_text())
    rows = table.export()
    order = np.argsort(rows.keys)
    actual = vars(rows) | rows.state
    for name in ("keys", "values", "counters", "m", "v"):
        assert actual[name][order].tolist() == expected[name]
    assert table.step_count == 2
    assert (
        table.options
        == keyrow.Table(
            3,
            optimizer=keyrow.AdamW(lr=0.1),
            state_dtype="float16",
            max_rows=4,
            admit_after=2,
            seed=7,
        ).options
    )
    table.lookup([99])  # It has waited since before the save, and 0 is the least recently used.
    assert table.contains([99, 0]).tolist() == [True, False]


def test_a_delta_holds_only_what_changed():
    table = keyrow.Table(2, optimizer=keyrow.SGD())
    table.lookup(np.arange(100))
    table.save("base")
    table.lookup([1, 200, 201])
    table.lookup([2], insert=False)
    table.apply([3], [[1, 1]])
    table.assign([4], [[1, 1]])
    table.erase([5, 6, 201])
    table.lookup([6])
    table.save("backup", backup=True)
    table.save_delta("1")
    table.save_delta("2")
    assert sorted(tensors("1")["keys"].tolist()) == [1, 3, 4, 6, 200]
    assert sorted(tensors("1")["erased_keys"].tolist()) == [5, 6]
    assert not any(tensor.numel() for tensor in tensors("2").values())
    assert everything(keyrow.Table.load("base", "1", "2")) == everything(table)
    assert everything(keyrow.Table.load("backup")) == everything(table)


def test_a_delta_carries_a_new_optimizer_and_a_loaded_state_dict():
    module, other = keyrow.nn.Embedding(3), keyrow.nn.Embedding(3)
    module(torch.arange(10))
    other(torch.arange(5, 20))
    module.table.save("base")
    module(torch.arange(2)).sum().backward()
    keyrow.optim.Adagrad(module.parameters()).step()
    module.table.save_delta("1")
    module.load_state_dict(other.state_dict())
    module.table.save_delta("2")
    assert everything(keyrow.Table.load("base", "1", "2")) == everything(module.table)


def test_a_module_goes_on_from_a_loaded_table():
    def step(module, optimizer):
        module(torch.arange(9)).sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return everything(module.table)

    first, second = keyrow.nn.Embedding(3), keyrow.nn.Embedding(3)
    optimizers = [keyrow.optim.AdamW(module.parameters()) for module in (first, second)]
    step(first, optimizers[0])
    first.table.save("base")
    second.table = keyrow.Table.load("base")
    assert optimizers[1].state_dict()["state"][0]["step"] == 1
    assert step(second, optimizers[1]) == step(first, optimizers[0])


def test_a_replica_follows_deltas_without_state(chain):
    replica = keyrow.Table.load("base", "1", read_only=True)
    keys = np.r_[chain.export().keys, 12345]
    replica.lookup(keys)
    replica.save("slim")
    replica.load_delta("2")
    assert (replica.lookup(keys) == chain.lookup(keys, insert=False)).all()
    assert len(replica) == len(chain)
    assert replica.export().state == {}
    assert replica.nbytes < chain.nbytes
    assert keyrow.Table.load("slim").options == replace(chain.options, optimizer=None)
    for change in (lambda: replica.erase(keys), lambda: replica.save_delta("3")):
        with pytest.raises(RuntimeError, match="read_only"):
            change()


def test_a_delta_out_of_place_is_refused(chain):
    train(keyrow.Table(5, **OPTIONS[1]), range(9)).save("other")
    train(keyrow.Table.load("base"), [77]).save_delta("fork")
    for files, message in [
        (["other", "1"], "another base"),
        (["base", "2"], "out of order"),
        (["base", "1", "1"], "out of order"),
        (["base", "fork", "2"], "follows another delta 1"),
        (["base", "base"], "not a delta"),
        (["1"], "load its base first"),
    ]:
        with pytest.raises(ValueError, match=message):
            keyrow.Table.load(*files)
    with pytest.raises(ValueError, match="has changed"):
        train(keyrow.Table.load("base"), [10]).load_delta("1")
    with pytest.raises(RuntimeError, match="save first"):
        keyrow.Table(1).save_delta("3")


@pytest.mark.parametrize("name", ["base", "1", "2"])
def test_a_delta_does_not_overwrite_its_own_chain(chain, name):
    with pytest.raises(ValueError, match="new name"):
        chain.save_delta(name)
    assert everything(keyrow.Table.load("base", "1", "2")) == everything(chain)


def test_any_altered_byte_or_length_is_refused_and_changes_nothing(chain, rng):
    table = keyrow.Table.load("base")
    before, data = everything(table), Path("1").read_bytes()
    places = [*range(12), *rng.integers(2500, size=300), *rng.integers(len(data), size=150)]
    damaged = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in places]
    for bad in damaged + [data[:at] for at in places[::5]] + [data + b"\0"]:
        Path("bad").write_bytes(bad)
        with pytest.raises(ValueError, match="bad"):
            table.load_delta("bad")
    assert everything(table) == before


def test_foreign_files_are_named_as_such(chain):
    safetensors.torch.save_file({"values": torch.ones(3)}, "foreign")
    torch.save({}, "pickle")
    Path("text").write_text("key,value\n1,2\n")
    Path("empty").touch()
    Path("nested").write_bytes((60_000).to_bytes(8, "little") + b"[" * 30_000 + b"]" * 30_000)
    Path("huge").write_bytes((2**62).to_bytes(8, "little") + b"{}")
    for name in ("foreign", "pickle", "text", "empty", "nested", "huge"):
        with pytest.raises(ValueError, match="not a keyrow checkpoint"):
            keyrow.Table.load(name)
    with pytest.raises(FileNotFoundError, match="missing"):
        keyrow.Table.load("missing")
    with pytest.raises(IsADirectoryError):
        chain.save(".")
    with pytest.raises(FileNotFoundError):
        chain.save("no/such/folder")


def test_a_later_version_asks_for_an_upgrade(chain):
    assert len(keyrow.Table.load(rewrite_header("base", lambda header: None))) > 0
    later = rewrite_header("base", lambda h: h["__metadata__"].update(keyrow_version="3"))
    with pytest.raises(ValueError, match=r'version "3".*upgrade'):
        keyrow.Table.load(later)


@pytest.mark.parametrize("rows", [2**31, 2**61, -1])
def test_a_header_that_claims_huge_sizes_is_refused(rows):
    def inflate(header):
        at = 0
        order = ["keys", "counters", "last_use", "waiting_keys", "waiting_counters"]
        order += ["waiting_last_use", "erased_keys", "erased_waiting_keys", "values", "state"]
        for name in [*order, "filter_flags"]:
            entry = header[name]
            entry["shape"][0] *= rows
            size = rows * (entry["data_offsets"][1] - entry["data_offsets"][0])
            entry["data_offsets"], at = [at, at + size], at + size

    table = keyrow.Table(16384)
    table.lookup([1])
    table.save("base")
    # Allocating first would be a MemoryError: these rows take 128 TiB.
    with pytest.raises(ValueError, match="is truncated" if rows == 2**31 else "the limit is"):
        keyrow.Table.load(rewrite_header("base", inflate))


def test_a_save_during_training_holds_one_moment():
    table = keyrow.Table(32, optimizer=keyrow.SGD(lr=1), init=keyrow.Constant(0))
    keys = np.arange(30_000)
    grads = table.lookup(keys) - 1
    done = threading.Event()

    def keep_training():
        while not done.is_set():
            table.apply(keys, grads)

    trainer = threading.Thread(target=keep_training)
    trainer.start()
    try:
        table.save("0")
        for number in range(1, 6):
            table.save_delta(str(number))
    finally:
        done.set()
        trainer.join()
    for count in range(1, 7):
        loaded = keyrow.Table.load(*map(str, range(count)))
        assert (loaded.lookup(keys) == loaded.step_count).all()


def test_saves_to_one_name_take_turns():
    tables = [keyrow.Table(64, seed=seed) for seed in range(4)]
    for table in tables:
        table.lookup(np.arange(5000))
    savers = [threading.Thread(target=table.save, args=["base"]) for table in tables * 3]
    for saver in savers:
        saver.start()
    for saver in savers:
        saver.join()
    loaded = keyrow.Table.load("base")
    assert contents(loaded) == contents(tables[loaded.seed])
    assert [path.name for path in Path().iterdir()] == ["base"]


def test_a_save_keeps_a_link_and_the_files_mode(chain):
    Path("base").chmod(0o600)
    Path("latest é").symlink_to("base")
    chain.save(Path("latest é"))
    assert Path("latest é").is_symlink()
    assert Path("base").stat().st_mode & 0o777 == 0o600
    assert everything(keyrow.Table.load("base")) == everything(chain)


def test_a_save_follows_a_link_to_a_file_that_is_not_there_yet(chain):
    Path("disk").mkdir()
    Path("latest").symlink_to("disk/table")
    chain.save("latest")
    assert Path("latest").is_symlink()
    assert everything(keyrow.Table.load("disk/table")) == everything(chain)
