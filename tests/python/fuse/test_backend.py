"""torch.compile(backend="keyrow") as users meet it."""

import copy
import os
from pathlib import Path

import pytest
import torch
from fusing import TEMPLATES, assert_matches, fused, results
from torch.nn import functional

import keyrow


def attention(table, ids, query):
    rows = table[ids]
    weights = (rows @ query[..., None]).softmax(1)
    return (weights * rows).sum(1)


def attention_inputs(batch, length=7, dim=20, trains=True):
    table, query = (torch.randn(n, dim, requires_grad=trains) for n in (50, batch))
    return table, torch.randint(-50, 50, (batch, length)), query


def kernel_files():
    return set(Path(os.environ["KEYROW_CACHE_DIR"]).iterdir())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.items = torch.nn.Embedding(300, 16, padding_idx=0)
        self.tags = torch.nn.EmbeddingBag(40, 16, mode="sum")
        self.score = torch.nn.Linear(16, 1)
        self.hidden = torch.nn.Linear(32, 16)

    def forward(self, history, tags, offsets, weights):
        rows = self.items(history)
        pooled = (self.score(rows).sigmoid() * rows).sum(1) / history.shape[1]
        hidden = self.hidden(torch.cat([pooled, self.tags(tags, offsets, weights)], 1)).sin()
        return (self.items(history) * hidden[:, None]).sum(2).amax(1)


def test_a_whole_model_trains():
    model = Model()
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend="keyrow", dynamic=True, fullgraph=True)
    for batch in (400, 90):
        offsets = torch.arange(batch) * 15
        weights = torch.rand(batch * 15, requires_grad=True)
        args = (torch.randint(300, (batch, 11)), torch.randint(40, (batch * 15,)), offsets, weights)
        with torch.profiler.profile(acc_events=True) as profile:
            found = torch.autograd.grad(compiled(*args).mean(), [weights, *model.parameters()])
        wanted = torch.autograd.grad(twin(*args).mean(), [weights, *twin.parameters()])
        torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)
        assert sum(event.name == "keyrow::run" for event in profile.events()) >= 4


def test_a_new_batch_size_compiles_no_kernel():
    compiled = fused(attention)
    results(compiled, attention_inputs(8))
    before = kernel_files()
    for batch in (9, 1, 3000, 0):
        assert_matches(attention, attention_inputs(batch), compiled, terms=1000)
    assert kernel_files() == before


@pytest.mark.parametrize(
    "fn",
    [
        attention,
        lambda t, i, q: (t[i] * q[0]).sum(),
        lambda t, i, q: (t[:, 0][i] * q[:, :1]).sum(0),
    ],
    ids=["rows", "total", "elements"],
)
def test_threads_change_no_bit(fn):
    args, compiled, runs = attention_inputs(5000), fused(fn), []
    for threads in (1, 2, 5):
        keyrow.set_num_threads(threads)
        runs.append(results(compiled, args))
    torch.testing.assert_close(runs[:-1], runs[1:], atol=0, rtol=0)
    assert_matches(fn, args, compiled, terms=1000)


SCATTERS = {
    "single elements": lambda x, i: x.flatten()[i].tanh().sum(1),
    "down columns": lambda x, i: x.gather(0, i),
    "within rows, for a later step": lambda x, i: x.abs().gather(1, i[:40]).exp(),
    "long rows": lambda x, i: (x[i[:, :3]] - x[0]).square().sum(2),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_repeated_indices_add_up_in_one_order(name):
    args = torch.randn(40, 203, requires_grad=True), torch.randint(40, (3000, 203))
    compiled, runs = fused(SCATTERS[name], "simd"), []
    for threads in (1, 3):
        keyrow.set_num_threads(threads)
        runs.append(results(compiled, args))
    torch.testing.assert_close(*runs, atol=0, rtol=0)
    assert_matches(SCATTERS[name], args, compiled, terms=20_000)


BAD_INDICES = {
    "index": (lambda t, i: t[i].sum(1), [5, -6, 2**40, -(2**63)]),
    "embedding": (lambda t, i: functional.embedding(i, t), [5, -1]),
    "gather": (lambda t, i: t.gather(0, i).exp(), [5, -1]),
    "broadcast source": (lambda t, i: t[:1].expand(5, 16)[i], [5]),
    "float index": (lambda t, i: t[(i / i).long()], [0]),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_raises(name):
    fn, values = BAD_INDICES[name]
    table, compiled = torch.randn(5, 16), fused(fn)
    for value in values:
        ids = torch.ones(3000, 16, dtype=torch.int64)
        ids[2999, 13] = value
        with pytest.raises(IndexError, match="out of range for size 5"):
            compiled(table, ids)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 7], [0, -1]], ids=str)
def test_bad_offsets_raise(offsets):
    compiled = fused(lambda t, i, o: functional.embedding_bag(i, t, o))
    with pytest.raises(ValueError, match="offsets must start at 0"):
        compiled(torch.randn(5, 8), torch.arange(5), torch.tensor(offsets))


@pytest.mark.parametrize("padding_idx", [None, 1])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_last_offset_short_of_the_input(mode, padding_idx):
    def pool(table, ids, offsets):
        options = {"mode": mode, "include_last_offset": True, "padding_idx": padding_idx}
        return functional.embedding_bag(ids, table, offsets, **options)

    compiled, table = fused(pool), torch.randn(9, 8, requires_grad=True)
    for offsets in ([0, 2, 7], [0, 2, 4], [0, 2, 2]):
        args = (table, torch.arange(7), torch.tensor(offsets))
        expected = results(pool, args)
        if mode == "sum" and padding_idx is None:  # There the other keys' gradient is undefined.
            expected[1] = results(pool, (table, torch.arange(offsets[-1]), args[2]))[1]
        torch.testing.assert_close(results(compiled, args), expected)
    with pytest.raises(ValueError, match="offsets must"):
        compiled(table, torch.arange(7), torch.tensor([0, 2, 8]))


def test_a_zero_divisor_raises():
    with pytest.raises(ZeroDivisionError):
        fused(lambda t, i, n: t[i % n])(torch.randn(5, 8), torch.arange(5), torch.tensor(0))


def test_nothing_is_fused_across_a_write():
    def fn(table, ids):
        rows = table[ids]
        table[:, 1:].mul_(2)
        ids += 1
        return (rows + table[ids]).sum(1)

    table, ids = torch.randn(9, 8), torch.randint(8, (4, 3))
    wanted = fn(table.clone(), ids.clone())
    assert len(keyrow.explain(fn, table.clone(), ids.clone(), template=TEMPLATES[0]).kernels) == 2
    found = torch.compile(fn, backend="keyrow", options={"template": TEMPLATES[0]})(table, ids)
    torch.testing.assert_close(found, wanted)


def test_writes_to_an_intermediate_fuse():
    def fn(table, ids):
        rows = table[ids]
        rows += 1
        return rows.relu_().sum(1)

    assert_matches(fn, attention_inputs(4)[:2], fused(fn))


def test_outputs_keep_strides_aliases_and_gradient_flags():
    def fn(table, ids):
        rows = table[ids]
        return rows.transpose(0, 2) * 2, rows, rows[..., None], rows.detach() + 1

    args = attention_inputs(4)[:2]
    found = fused(fn)(*args)
    for ours, theirs in zip(found, fn(*args), strict=True):
        assert (ours.stride(), ours.requires_grad) == (theirs.stride(), theirs.requires_grad)
    assert found[1].data_ptr() == found[2].data_ptr()


def test_a_source_may_change_before_a_backward_pass_that_does_not_read_it():
    table, ids, _ = attention_inputs(4)
    loss = fused(lambda t, i: t[i].sum())(table, ids)
    with torch.no_grad():
        table += 1
    loss.backward()
    assert table.grad.sum() == ids.numel() * table.shape[1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda t, i, q: torch.einsum("bld,bd->bl", t[i], q),
        lambda t, i, q: t[i] @ q[0],
        lambda t, i, q: t[torch.arange(3, 11, 2), i[:, 0] % 20] * q[:, 0],
        lambda t, i, q: t.take_along_dim(i[:, :1] % 50, 0).clamp(q, q + 1),
        lambda t, i, q: functional.cosine_similarity(q[:, None], t[i], 2),
        lambda t, i, q: torch.where(i[..., None] > 0, t[i], torch.ones_like(q[:, None])).min(1),
    ],
    ids=["einsum", "matmul", "arange", "take_along_dim", "cosine", "min"],
)
def test_other_spellings(fn):
    assert_matches(fn, attention_inputs(4), fused(fn))


def test_a_leading_one_may_broadcast():
    def fn(table, narrow, ids, scale):
        return (table[ids] * scale).sum(1) + (narrow[ids] * scale).sum(1)

    args = (torch.randn(9, 8), torch.randn(9, 3), torch.randint(9, (4,)), torch.randn(1))
    assert_matches(fn, args, fused(fn))


def test_second_derivatives():
    def penalty(fn):
        def run(table, ids):
            (slope,) = torch.autograd.grad(fn(table, ids), table, create_graph=True)
            return slope.square().sum()

        return run

    def fn(table, ids):
        return table[ids].tanh().sum()

    assert_matches(penalty(fn), attention_inputs(4)[:2], penalty(fused(fn)))


def test_numbers_that_change():
    def fn(table, ids, shift, scale):
        rows = table[ids + shift] * scale
        return rows.sum(1) / rows.shape[1]

    compiled = fused(fn)
    for shift, scale in ((1, 0.5), (2, 0.25), (3, 0.1)):
        args = (torch.randn(9, 8), torch.randint(5, (4, 1 + shift)), shift, scale)
        torch.testing.assert_close(compiled(*args), fn(*args))


@pytest.mark.parametrize(
    "fn",
    [
        lambda t, i: t.double()[i].sum(1),
        lambda t, i: functional.embedding(i, t, sparse=True).sum(1),
        lambda t, i: functional.embedding(i, t, max_norm=1.0),
        lambda t, i: t[t[:, 0] > 0],
    ],
    ids=["float64", "sparse", "max_norm", "mask"],
)
def test_what_it_cannot_do_is_left_alone(fn):
    table, ids, _ = attention_inputs(4)
    assert not keyrow.explain(fn, table, ids.abs() % 50, template=TEMPLATES[0]).kernels


@pytest.mark.parametrize("template", TEMPLATES)
def test_explain(template):
    report = keyrow.explain(attention, *attention_inputs(4), template=template)
    (kernel,) = report.kernels
    assert (kernel.template, kernel.stages == 1) == (template, template != "staged")
    code = "each_strip" if "simd" in TEMPLATES else "__global__"
    assert all(part in str(report) for part in ("= gather", "is dense", template, code))


@pytest.mark.parametrize(("width", "rewrite"), [(4, "behind the load"), (400, "before the load")])
def test_source_operations_move_unless_the_output_is_larger(width, rewrite):
    args = (torch.randn(8, 40), torch.randint(40, (8, width)))
    rewrite = rewrite if "simd" in TEMPLATES else "behind the load"
    assert rewrite in str(keyrow.explain(lambda x, i: x.exp().gather(1, i), *args))


def test_an_unknown_template_is_refused():
    with pytest.raises(Exception, match='template must be "cheapest", "simd", "simt" or'):
        fused(attention, "sk")(*attention_inputs(4))


def test_the_template_of_another_device_is_refused():
    with pytest.raises(ValueError, match="simd is for the CPU and simt for a GPU"):
        fused(attention, "simt" if "simd" in TEMPLATES else "simd")(*attention_inputs(4))
