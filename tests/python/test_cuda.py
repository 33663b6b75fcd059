"""CUDA tensors, beside a twin on the CPU. on_gpu.py runs the other tests' tables on a GPU."""

import copy
import io

import numpy as np
import pytest
import torch

import keyrow
from keyrow import _core

needs_gpu = pytest.mark.skipif(
    not (_core.gpu_names() and torch.cuda.is_available()), reason="no GPU"
)


@pytest.mark.skipif(bool(_core.gpu_names()), reason="there is a GPU")
def test_with_no_gpu_the_error_says_why(tmp_path):
    keyrow.Table(4).save(tmp_path / "table")
    for make in (
        lambda: keyrow.Table(4, device="cuda"),
        lambda: keyrow.Table.load(tmp_path / "table", device=torch.device("cuda", 0)),
        lambda: keyrow.nn.Embedding(4, device="cuda:0"),
    ):
        with pytest.raises(
            RuntimeError, match=r"cannot be used: cuda\w+ failed|built without CUDA"
        ):
            make()


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "CUDA", 0, None])
def test_a_bad_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        keyrow.Table(4, device=name)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.one = keyrow.nn.Embedding(8, max_rows=200)
        self.bag = keyrow.nn.EmbeddingBag(6, mode="sum")
        self.many = keyrow.nn.EmbeddingCollection({"a": 4, "b": 3}, features={"c": "a"})
        self.scales = torch.nn.Parameter(torch.rand(32, 5))
        self.head = torch.nn.Linear(25, 1)

    def forward(self, ids):
        starts = torch.arange(0, 160, 5, device=ids.device)
        many = self.many({"a": ids, "b": ids[:, 0], "c": (ids.flatten() + 1, starts)})
        parts = [self.one(ids).mean(1), self.bag(ids, None, self.scales), *many.values()]
        return self.head(torch.cat(parts, 1)).square().mean()


def train(model, device, run=None):
    optimizer = keyrow.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(device)
    losses = []
    for ids in torch.randint(500, (6, 32, 5), generator=torch.Generator().manual_seed(1)):
        losses.append((model if run is None else run)(ids.to(device)))
        scaler.scale(losses[-1]).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return torch.stack(losses).detach().cpu()


def assert_same_rows(a, b):
    mine, theirs = a.table.export(), b.table.export()
    assert sorted(mine.keys) == sorted(theirs.keys)
    np.testing.assert_allclose(
        mine.values[mine.keys.argsort()], theirs.values[theirs.keys.argsort()], atol=1e-6
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_moved_model_trains_as_its_twin(device, backend):
    twin = Model()
    model = copy.deepcopy(twin).to(device)
    assert {p.device.type for p in model.parameters()} == {device}
    run = backend and torch.compile(model, backend=backend)
    torch.testing.assert_close(train(model, device, run), train(twin, "cpu"))

    saved = io.BytesIO()
    torch.save(model.state_dict(), saved)
    loaded = Model()
    loaded.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    for moved in (loaded, model.cpu()):
        assert_same_rows(moved.one, twin.one)
        assert_same_rows(moved.many["a"], twin.many["a"])


@needs_gpu
def test_work_follows_the_current_stream():
    table = keyrow.Table(64, device="cuda")
    keys = torch.zeros(1 << 16, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        table.lookup(keys)
        torch.cuda._sleep(1 << 27)
        rows = table.lookup(keys.add_(5))[-1].cpu()
    assert torch.equal(rows, keyrow.Table(64).lookup(torch.tensor(5)))


@needs_gpu
@pytest.mark.parametrize("fused", [False, True])
def test_a_result_that_another_stream_reads_is_not_reused(fused):
    module = keyrow.nn.Embedding(64, device="cuda").requires_grad_(False)
    keys, side = torch.arange(1000, device="cuda"), torch.cuda.Stream()
    expected = module.table.lookup(keys)
    read = (
        torch.compile(lambda ids: module(ids).mul(2).div(2), backend="keyrow") if fused else module
    )
    rows = read(keys)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1 << 28)
        copied = rows.clone()
    rows.record_stream(side)
    del rows
    read(keys + 1000)
    side.synchronize()
    assert torch.equal(copied, expected)


@needs_gpu
def test_a_large_table_keeps_its_rows_as_it_grows_in_small_steps():
    table, keys = keyrow.Table(1024, device="cuda"), torch.arange(1 << 12, device="cuda")
    first = table.lookup(keys)
    for batch in range(1, 64):
        table.lookup(keys + batch * len(keys))
    assert table.nbytes < 1.2 * len(table) * 4096
    assert torch.equal(table.lookup(keys), first)


@needs_gpu
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_a_shard_on_a_gpu_trains_as_its_twin(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    twin = Model()
    model = copy.deepcopy(twin).cuda()
    torch.distributed.init_process_group(backend, f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        parallel = keyrow.distributed.parallelize(model)
        torch.testing.assert_close(train(model, "cuda", parallel), train(twin, "cpu"))
        ids = torch.arange(50)
        rows = keyrow.distributed.start_lookup(model.one, ids.cuda())
        torch.testing.assert_close(rows().cpu(), twin.one(ids))
    finally:
        torch.distributed.destroy_process_group()


@needs_gpu
def test_results_come_back_where_the_keys_are():
    table = keyrow.Table(4, device="cuda")
    assert table.device == "cuda:0"
    assert isinstance(table.lookup([1]), np.ndarray)
    assert table.lookup(torch.tensor([1])).is_cpu
    assert table.contains(torch.tensor([1, 2], device="cuda")).tolist() == [True, False]
    assert table.lookup(torch.empty(0, dtype=torch.int64, device="cuda")).shape == (0, 4)
    with pytest.raises(ValueError, match="keys must be on the CPU"):
        keyrow.Table(4).lookup(torch.tensor([1], device="cuda"))
