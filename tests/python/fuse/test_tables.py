"""keyrow.nn.Embedding under torch.compile, beside an eager twin."""

import copy

import pytest
import torch
from eager_twin import assert_trains_alike, compiled
from fusing import TEMPLATES
from torch.utils.checkpoint import checkpoint

import keyrow


class Attention(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.items = keyrow.nn.Embedding(12, init=keyrow.Normal(0, 0.5), **options)
        self.scale = torch.nn.Parameter(torch.randn(12))

    def forward(self, history, target):
        rows = self.items(history)
        scores = (rows * (self.items(target) * self.scale)[:, None]).sum(-1)
        weights = scores.masked_fill(history == 0, -1e4).softmax(1)
        return (weights[..., None] * rows).sum(1)


class Tower(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = Attention()
        self.other = keyrow.nn.Embedding(12)
        self.head = torch.nn.Linear(12, 1)

    def forward(self, history, target):
        return self.head(self.pool(history, target) + self.other(history).mean(1))


def batch(size=6):
    return torch.randint(-20, 20, (size, 5)) << 40, torch.randint(-20, 20, (size,)) << 40


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "bfloat16", "rounding": "nearest"},
        {"padding_key": 0},
        {"admit_after": 3},
        {"max_rows": 32},
    ],
    ids=str,
)
def test_trains_like_eager(options):
    assert_trains_alike(Attention(**options), compiled, batch, sizes=(4, 4, 5))


def test_reads_the_cache_of_a_tiered_table(tmp_path):
    model = Attention(cache_rows=24, spill=tmp_path)
    assert_trains_alike(model, compiled, batch, sizes=(4, 4, 4))


def test_trains_beside_inductor():
    assert_trains_alike(Tower(), compiled, batch)


def test_rows_are_never_written_out():
    _target, attention, mean = keyrow.explain(Tower(), *batch()).kernels
    for kernel in (attention, mean):
        assert kernel.stages == 1
        assert kernel.graph.startswith("%0 = input uint32[s0, s1]")
        assert sum("its output" in line for line in kernel.rewrites) == 1
        if "simd" in TEMPLATES:  # A GPU's threads pass scores through workspaces.
            assert not any("workspace" in line for line in kernel.rewrites)


def test_other_back_ends_trace_each_lookup():
    class Twice(Attention):
        def forward(self, history, target):
            self.items(target)
            return self.items(history).sum(1) + self.items(history).sum(1)

    assert_trains_alike(
        Twice(), lambda m: torch.compile(m, backend="aot_eager", fullgraph=True), batch
    )


def test_checkpointing_inside_a_compiled_graph():
    class Checkpointed(Attention):
        def forward(self, *ids):
            return checkpoint(super().forward, *ids, use_reentrant=False)

    model, ids = Checkpointed(), batch()
    twin = copy.deepcopy(model)
    for run in (torch.compile(model, backend="aot_eager"), twin):
        run(*ids).sum().backward()
    torch.testing.assert_close(model.items.handle.grad.norm(), twin.items.handle.grad.norm())


@pytest.mark.parametrize("backend", ["keyrow", "inductor"])
def test_compiles_while_a_gradient_is_pending(backend):
    model, ids = Attention(), batch()
    twin = copy.deepcopy(model)
    for module, run in (
        (model, torch.compile(model, backend=backend, fullgraph=True)),
        (twin, twin),
    ):
        module(*ids).sum().backward()
        run(*ids).sum().backward()
    torch.testing.assert_close(model.items.handle.grad.norm(), twin.items.handle.grad.norm())


def test_eval_and_a_new_table():
    model, ids = Attention(), batch()
    run = compiled(model)
    run(*ids)
    size = len(model.items.table)
    model.eval()
    unseen = (ids[0] + 1, ids[1])
    torch.testing.assert_close(run(*unseen), model(*unseen))
    assert len(model.items.table) == size
    model.items.table = keyrow.Table(12, default=0.5, device=model.items.table.device)
    with torch.inference_mode():
        torch.testing.assert_close(run(*ids), torch.full((6, 12), 0.5))


def test_a_pass_that_skips_the_table_leaves_it_no_gradient():
    model, ids = Attention(), batch()
    twin, run = copy.deepcopy(model), compiled(model)
    torch.autograd.grad(run(*ids).sum(), model.scale)
    for forward in (run, twin):
        (forward(*ids).sum() + (model if forward is run else twin).items(ids[1]).sum()).backward()
    torch.testing.assert_close(model.items.handle.grad.norm(), twin.items.handle.grad.norm())


@pytest.mark.parametrize("change", ["erase", "assign"])
def test_backward_refuses_rows_that_changed(change):
    model, ids = Attention(), batch()
    loss = compiled(model)(*ids).sum()
    keys = ids[0][0]
    getattr(model.items.table, change)(keys, *[torch.ones(5, 12)] * (change == "assign"))
    with pytest.raises(RuntimeError, match="between the forward and the backward pass"):
        loss.backward()


def test_float_keys_are_refused():
    with pytest.raises(TypeError, match="must be integers"):
        torch.compile(keyrow.nn.Embedding(4), backend="keyrow")(torch.ones(3))


@pytest.mark.parametrize("dtype", ["float8", "int8", "int4"])
def test_kernels_read_quantised_rows_in_place(dtype, tmp_path):
    items, (history, _) = keyrow.nn.Embedding(20, init=keyrow.Normal(0, 0.5)), batch()
    items(history[1:])
    items.table.publish(tmp_path / "rows", dtype)
    items.table = keyrow.Table.open(tmp_path / "rows", device=items.table.device)

    def pooled(ids):
        return items(ids).square().sum(1)

    with torch.no_grad():
        assert "uint32" in keyrow.explain(pooled, history).kernels[0].graph
        torch.testing.assert_close(
            torch.compile(pooled, backend="keyrow")(history), pooled(history)
        )
