"""Collections, bags and ragged sequences under torch.compile, beside an eager twin."""

import re
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from eager_twin import assert_trains_alike
from fusing import TEMPLATES, assert_matches, fused

import keyrow
from keyrow import _core
from keyrow.fuse import _native

DIM = 12
INIT = keyrow.Normal(0, 0.5)


@dataclass
class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor that keyrow calls."""

    names: list
    ids: torch.Tensor
    counts: torch.Tensor
    scales: torch.Tensor | None = None

    def keys(self):
        return self.names

    def values(self):
        return self.ids

    def lengths(self):
        return self.counts

    def weights_or_none(self):
        return self.scales


def keys(*shape):
    return torch.randint(-20, 20, shape) << 40


def jagged(size):
    lengths = torch.cat([torch.randint(5, (size,)), torch.ones(size), torch.randint(3, (size,))])
    lengths = lengths.int()
    return (Jagged(["history", "items", "tags"], keys(int(lengths.sum())), lengths),)


def collection():
    tables = {"items": {"dim": DIM, "mode": None}, "tags": DIM}
    return keyrow.nn.EmbeddingCollection(tables, {"history": "items"}, init=INIT)


def attend(rows, query, lengths):
    def each(x):
        return x.repeat_interleave(lengths, dim=0, output_size=rows.shape[0])

    scores = (rows * each(query)).sum(1)
    weights = (scores - each(torch.segment_reduce(scores.detach(), "max", lengths=lengths))).exp()
    weights = weights / each(torch.segment_reduce(weights, "sum", lengths=lengths))
    return torch.segment_reduce(weights[:, None] * rows, "sum", lengths=lengths)


class Ragged(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = collection()

    def forward(self, batch):
        found = self.tables(batch)
        lengths = batch.lengths().view(3, -1)[0]
        torch._check(found["items"].shape[0] == lengths.shape[0])
        return attend(found["history"], found["items"], lengths) + found["tags"]


class Padded(torch.nn.Module):
    """`between` stands between the two uses of the rows."""

    def __init__(self, between=lambda scores: scores.softmax(1)):
        super().__init__()
        self.tables, self.between = collection(), between

    def forward(self, batch):
        found = self.tables(batch)
        rows = found["history"]
        weights = self.between((rows * found["items"][:, None]).sum(2))
        return (weights[..., None] * rows).sum(1) + found["tags"]


def padded(size):
    return ({"history": keys(size, 5), "items": keys(size), "tags": keys(size, 2)},)


def without_inductor(model, **options):
    """The back end's rewriting, with AOTAutograd's eager form for what is left."""
    from torch._dynamo.backends.debugging import aot_eager

    run = torch.compile(model, backend="keyrow", **options)

    def call(*args):
        rest = lambda module, inputs, *_: aot_eager(module, inputs)  # noqa: E731
        with mock.patch("keyrow.fuse._backend.compile_with_inductor", rest):
            return run(*args)

    return call


def whole(model):
    return without_inductor(model, fullgraph=True)


def largest_array(run, batch):
    """Return the most floats of any array that a step's kernels give, or a table takes."""
    sizes = []

    def spy(method):
        def call(*args):
            results = method(*args)
            found = torch.utils._pytree.tree_leaves((args, results))
            sizes.extend(x.numel() for x in found if torch.is_tensor(x) and x.is_floating_point())
            return results

        return call

    native = [(_native.Program, "read"), (_native.Program, "__call__")]
    native += [(_core.Pass, "forward"), (_core.Table, "backward")]
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in native:
            patch.setattr(owner, name, spy(getattr(owner, name)))
        run(*batch).sum().backward()
    return max(sizes)


def test_ragged_attention_trains_like_eager_and_writes_no_row_for_each_id():
    model, runs = Ragged(), []
    assert_trains_alike(model, lambda m: runs.append(whole(m)) or runs[0], jagged)
    (batch,) = jagged(6)
    batch.counts[:6] = 9
    batch.ids = keys(int(batch.counts.sum()))
    assert largest_array(runs[0], [batch]) == 6 * DIM


@pytest.mark.parametrize("between", [lambda x: x.softmax(1), lambda x: x.cumsum(1)])
def test_padded_attention_in_a_collection(between):
    model = Padded(between)
    assert_trains_alike(model, whole, padded, sizes=(6, 6))
    assert largest_array(whole(model), padded(6)) == 6 * DIM
    model.eval()
    with torch.no_grad():
        batch = padded(6)
        torch.testing.assert_close(whole(model)(*batch), model(*batch))


@pytest.mark.skipif("simd" not in TEMPLATES, reason="a GPU reports bad offsets at a later call")
def test_a_bad_feature_changes_no_table():
    model, (batch,) = Padded(), padded(3)
    with pytest.raises(ValueError, match="offsets"):
        whole(model)(batch | {"tags": (keys(4), torch.tensor([0, 3, 2]))})
    assert [len(table) for table in model.tables.tables.values()] == [0, 0]


@pytest.mark.parametrize("mode", [None, "sum"])
def test_a_keyed_jagged_tensor_breaks_no_graph(mode):
    tables = keyrow.nn.EmbeddingCollection({"history": 4, "tags": 3}, mode=mode, init=INIT)
    graphs = []
    run = torch.compile(tables, backend=lambda g, _: graphs.append(g) or g.forward, dynamic=True)
    for size in (4, 7):
        (batch,) = jagged(size)
        batch.scales = mode and torch.rand(len(batch.ids), requires_grad=True)
        found, expected = run(batch), tables(batch)
        torch.testing.assert_close(found, expected)
        if mode:
            grads = (torch.autograd.grad(x["tags"].sum(), batch.scales) for x in (found, expected))
            torch.testing.assert_close(*grads)
    assert len(graphs) == 1


class Scored(torch.nn.Module):
    def __init__(self, after, **options):
        super().__init__()
        self.bag = keyrow.nn.EmbeddingBag(DIM, init=INIT, padding_key=0, **options)
        self.weights = torch.nn.Parameter(torch.randn(15))
        self.after = after

    def forward(self, ids, offsets):
        weights = self.weights.view(ids.shape) if self.bag.mode == "sum" else None
        return self.after(self.bag(ids, offsets, weights))


@pytest.mark.parametrize(
    ("mode", "ragged", "after"),
    [
        ("sum", True, lambda x: x.tanh().sum(1)),
        ("sum", False, lambda x: (x / 8).sum(1)),
        ("mean", True, lambda x: (x / 8).sum(1)),
        ("mean", False, lambda x: x.tanh().sum(1)),
    ],
)
def test_a_kernel_pools_a_bag(mode, ragged, after):
    def batch(size):
        ids = keys(15) * (torch.arange(15) % 4 != 0)
        return (ids, torch.tensor([0, 4, 4, 5])) if ragged else (ids.view(3, 5), None)

    model = Scored(after, mode=mode)
    assert_trains_alike(model, whole, batch, sizes=(0, 0))
    (kernel,) = keyrow.explain(model, *batch(0)).kernels
    assert kernel.graph.startswith("%0 = input uint32")
    if ragged:
        size = len(model.bag.table)
        with pytest.raises(ValueError, match="offsets must not decrease"):
            whole(model)(keys(15) + 1, torch.tensor([0, 4, 3, 5]))
        assert len(model.bag.table) == size


ROWS, QUERY, SCALE, MASK = (3, 4, 6), (3, 1, 6), (6,), (3, 4, 1)
GRADIENTS = {
    "mean": (lambda rows, q, s, m: rows.mean(1), 1),
    "total": (lambda rows, q, s, m: rows.sum(), 1),
    "bilinear": (lambda rows, q, s, m: (rows * q * s).sum(2) / 3, 1),
    "two uses": (lambda rows, q, s, m: (rows * s).sum(2) - (rows * q).sum(2).square(), 2),
    "masked": (lambda rows, q, s, m: torch.where(m > 0, rows, 0).sum(1) * q[:, 0], 1),
    "distance": (lambda rows, q, s, m: (rows - q).square().sum(2), 0),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_is_kept_as_weights_of_shared_rows(name):
    fn, terms = GRADIENTS[name]
    items, ids = keyrow.nn.Embedding(6, init=INIT), torch.arange(12).view(3, 4) % 7
    sides = [torch.randn(shape) for shape in (QUERY, SCALE, MASK)]
    dense = items(torch.arange(7)).detach().double().requires_grad_()
    with mock.patch.object(_native, "factored_gradient", wraps=_native.factored_gradient) as spy:
        whole(lambda *sides: fn(items(ids), *sides))(*sides).sin().sum().backward()
    fn(dense[ids], *(x.double() for x in sides)).sin().sum().backward()
    keyrow.optim.SGD(items.parameters(), lr=1).step()
    found = items(torch.arange(7)).double()
    torch.testing.assert_close(found, dense - dense.grad, atol=1e-5, rtol=1e-5)
    assert sum(len(call.args[2]) for call in spy.call_args_list) == 3 * terms


def segments(table, ids, lengths, offsets):
    rows = table[ids]
    numbers = torch.repeat_interleave(lengths, output_size=ids.shape[0])
    return (
        torch.segment_reduce(rows, "mean", lengths=lengths).masked_fill(lengths[:, None] == 0, 0),
        torch.segment_reduce(rows, "min", offsets=offsets).clamp(max=9),
        torch.ones_like(table).index_add(0, numbers, rows),
    )


@pytest.mark.parametrize("template", TEMPLATES)
def test_operations_on_segments(template):
    lengths = torch.tensor([2, 0, 4, 1])
    args = (torch.randn(9, 5, requires_grad=True), torch.randperm(9)[:7], lengths)
    args += (torch.tensor([0, 2, 2, 6, 7]),)
    run = fused(segments, template)
    assert_matches(segments, args, run)
    assert_matches(segments, (*args[:3], torch.tensor([1, 1, 3, 5, 6])), run)
    for bad in (
        (lengths - (lengths == 4).long(), args[3]),
        (lengths, torch.tensor([3, 2, 2, 6, 7])),
    ):
        with pytest.raises(ValueError, match=re.escape("offsets must start at 0")):
            run(*args[:2], *bad)


def by_bags(table, query, ids, lengths):
    """Work along the positions, across them, and on the neighbouring bag's results."""
    rows = table[ids]
    numbers = torch.repeat_interleave(lengths, output_size=ids.shape[0])
    scores = (rows * query[numbers]).sum(1).tanh()
    totals = torch.segment_reduce(scores, "sum", lengths=lengths)
    shifted = scores - totals[numbers] + totals[numbers - 1] + scores[ids % ids.shape[0]]
    return shifted[:, None] * rows, rows.sum(0), query.index_add(0, numbers, rows)


def test_threads_share_bags_of_any_lengths():
    run = fused(by_bags, TEMPLATES[0], dynamic=True)
    for lengths in (torch.tensor([0, 9, 1, 0, 17, 0]), torch.randint(40, (700,))):
        floats = (torch.randn(size, 5, requires_grad=True) for size in (11, len(lengths)))
        args = (*floats, torch.randint(11, (int(lengths.sum()),)), lengths)
        assert_matches(by_bags, args, run, terms=1024)


def test_wide_rows_are_summed_a_part_at_a_time():
    def pooled(table, ids):
        return table[ids].sum(1), table[ids].amax(1)

    args = (torch.randn(400, 203), torch.randint(400, (5, 7)))
    assert_matches(pooled, args, fused(pooled, TEMPLATES[0]))
