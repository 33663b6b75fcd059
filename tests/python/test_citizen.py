"""What a training loop does to a module beside calling it, against a dense twin."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import keyrow
from helpers import Twins, assert_close, everything

IDS = torch.tensor([[3, 1, 3], [0, 2, 4]])
KINDS = ["Embedding", "EmbeddingBag"]


def pair(kind, weight, **options):
    return [
        getattr(library, kind).from_pretrained(weight.clone(), **options)
        for library in (keyrow.nn, torch.nn)
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_converting_a_model_converts_rows_and_results(kind, dtype):
    ours, theirs = pair(kind, torch.randn(5, 4), freeze=False)
    optimizer = keyrow.optim.AdamW(ours.parameters(), lr=0)
    for convert in (lambda m: m.to(dtype), lambda m: m.float()):
        torch.testing.assert_close(convert(ours)(IDS), convert(theirs)(IDS), atol=0.01, rtol=0)
        assert ours.state_dict()["values"].dtype == theirs.weight.dtype
        ours(IDS).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert ours.table.step_count == 2
    assert ours.table.export().state["m"].all()


@pytest.mark.parametrize("kind", KINDS)
def test_from_pretrained(kind):
    weight = torch.randn(5, 4).bfloat16().index_fill(0, torch.tensor(3), 0)
    ours, theirs = pair(kind, weight, padding_idx=-2)
    torch.testing.assert_close(ours(IDS), theirs(IDS))
    assert not ours(IDS).requires_grad
    keyed = keyrow.nn.Embedding.from_pretrained(weight, keys=[-1, 2**60, 7, 8, 9])
    assert torch.equal(keyed(torch.tensor([2**60, -1])), weight[[1, 0]])
    with pytest.raises(ValueError, match="distinct"):
        keyrow.nn.Embedding.from_pretrained(weight, keys=[1, 1, 2, 3, 4])


def test_nested_input_and_weights():
    def nested(values):
        return torch.nested.nested_tensor_from_jagged(values, offsets)

    offsets, ids = torch.tensor([0, 2, 2, 6]), IDS.flatten()
    ours, theirs = pair("EmbeddingBag", torch.randn(5, 4), mode="sum")
    weights = torch.rand(6, requires_grad=True)
    results = [ours(nested(ids), None, nested(weights)), theirs(ids, offsets[:-1], weights)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(rows.sin().sum(), weights) for rows in results))
    ours, theirs = pair("Embedding", torch.randn(5, 4))
    assert_close(ours(nested(ids)).unbind()[2], theirs(ids[2:]))


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_with_a_scaler(kind):
    twins = Twins(kind, dtype=torch.float32)
    scalers = [torch.amp.GradScaler("cpu") for _ in twins.both]
    for poison in (1, torch.inf, 1):
        rows = twins.batch().view(10, 3)
        for (model, optimizer), scaler in zip(twins.both, scalers, strict=True):
            with torch.autocast("cpu"):
                loss = model(rows).float() * poison
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            model.zero_grad()
    assert_close(twins.ours.rows(), twins.theirs.rows(), tolerance=2e-3)
    assert twins.ours.embedding.table.step_count == 2


class Everything(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        options["init"] = keyrow.Normal(0, 0.5)
        self.single = keyrow.nn.Embedding(4, **options)
        self.bag = keyrow.nn.EmbeddingBag(4, mode="sum", **options)
        tables = {"a": 4, "b": {"dim": 4, "mode": "max"}, "unused": 2}
        self.many = keyrow.nn.EmbeddingCollection(tables, {"c": "a"}, **options)
        self.scale = torch.nn.Parameter(torch.rand(3))

    def forward(self, ids):
        offsets = torch.arange(len(ids)) * 3
        weights = self.scale.repeat(len(ids))
        rows = self.many(
            {"a": ids[:, 0], "b": ids, "c": (ids.flatten(), offsets, weights), "unused": ids}
        )
        pooled = self.bag(ids.flatten(), offsets, weights) + self.single(ids).mean(1)
        return (pooled * rows["a"] + rows["b"] * rows["c"]).sin().sum()


def assert_trains_alike(model, run):
    """Train `model` through run(model), and a copy directly."""
    twin = copy.deepcopy(model)
    runs = [(run(model), keyrow.optim.SGD(model.parameters(), lr=0.1))]
    runs.append((twin, keyrow.optim.SGD(twin.parameters(), lr=0.1)))
    for size in (5, 7, 6):
        ids = torch.randint(12, (size, 3)) << 40
        for forward, optimizer in runs:
            forward(ids).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("options", [{}, {"admit_after": 2, "max_rows": 12}])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_each_key_once(reentrant, options):
    def run(model):
        anchor = torch.ones(1, requires_grad=True)
        return lambda ids: checkpoint(lambda _: model(ids), anchor, use_reentrant=reentrant)

    assert_trains_alike(Everything(**options), run)


@pytest.mark.parametrize("second", [IDS, IDS + 1])
def test_checkpointing_refuses_a_lookup_that_cannot_be_repeated(second):
    module = keyrow.nn.Embedding(4, admit_after=2)
    loss = checkpoint(lambda: (module(IDS) * module(second)).sum(), use_reentrant=False)
    with pytest.raises(RuntimeError, match="checkpointing"):
        loss.backward()


@pytest.mark.parametrize("checkpointed", [False, True])
def test_compiles_with_no_graph_break(checkpointed):
    def run(model):
        if not checkpointed:
            return torch.compile(model, fullgraph=True, dynamic=True)
        return torch.compile(
            lambda ids: checkpoint(model, ids, use_reentrant=False),
            fullgraph=True,
            backend="aot_eager",
        )

    assert_trains_alike(Everything(admit_after=2), run)


def test_a_compiled_graph_keeps_each_of_two_equal_calls():
    bag = keyrow.nn.EmbeddingBag(4, mode="sum", init=keyrow.Constant(0))
    twice = torch.compile(
        lambda: bag(IDS).sum() + bag(IDS).sum(), fullgraph=True, backend="aot_eager"
    )
    twice().backward()
    keyrow.optim.SGD(bag.parameters(), lr=1).step()
    assert bag.table.lookup([1, 3])[:, 0].tolist() == [-2, -4]


class Encoded(torch.utils.data.Dataset):
    def __init__(self, module):
        self.module = module

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.module(torch.arange(20_000) + index).detach().sum(0)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers_read_a_copy(start):
    module = keyrow.nn.Embedding(8)
    module(torch.arange(20_002))
    before = everything(module.table)
    loaded = list(DataLoader(Encoded(module), None, num_workers=1, multiprocessing_context=start))
    assert everything(module.table) == before
    assert_close(loaded, [Encoded(module)[index] for index in range(4)], tolerance=1e-4)
