"""keyrow's modules and optimizer against a dense twin."""

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

import keyrow
from helpers import Twins, assert_close, contents

OFFSETS = torch.tensor([0, 0, 1, 9, 9, 20])


def plain(model, rows):
    model(rows).backward()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"eps": 1e-8},
        {"amsgrad": True, "betas": (0.5, 0.5)},
        {"maximize": True},
        {"fused": True},
    ],
)
def test_embedding(settings):
    Twins(**settings).train(lambda model, rows: plain(model, rows.view(2, 3, 5)))


@pytest.mark.parametrize("dim", [3, 16, 77])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("form", ["2-D", "starts", "include_last_offset"])
def test_embedding_bag(dim, mode, form):
    last = form == "include_last_offset"
    # Where a gradient cancels, a step magnifies the float32 head's rounding by lr / eps.
    twins = Twins(
        "EmbeddingBag", dim, eps=0.01, options={"mode": mode, "include_last_offset": last}
    )
    offsets = torch.cat([OFFSETS, torch.tensor([30])]) if last else OFFSETS
    twins.train(lambda m, r: (m(r.view(6, 5)) if form == "2-D" else m(r, offsets)).backward())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("frozen", [False, True])
def test_per_sample_weights_and_their_gradients_match_float64(dtype, frozen):
    twins = Twins("EmbeddingBag", 21, options={"mode": "sum"})
    rows, weights = twins.batch(), torch.randn(30).to(dtype)
    ours, theirs = weights.clone().requires_grad_(), weights.double().requires_grad_()
    for (model, optimizer), w in zip(twins.both, (ours, theirs), strict=True):
        model.embedding.requires_grad_(not frozen)
        model(rows, OFFSETS, w).backward()
        optimizer.step()
    assert ours.grad.dtype == dtype
    assert_close(ours.grad, theirs.grad, max(torch.finfo(dtype).eps, 1e-5))
    twins.assert_close()


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_four_micro_batches_equal_one_large_batch(kind):
    def backward(model, rows):
        bags = rows.view(10, 3)
        for part in bags.chunk(4) if model is twins.ours else [bags]:
            plain(model, part)

    twins = Twins(kind)
    twins.train(backward)


def test_a_table_used_several_times_in_one_graph():
    Twins().train(lambda m, rows: (m(rows) + m(rows) * m(rows[:4]) / 9).backward())


def test_backward_twice_and_autograd_grad():
    def backward(model, rows):
        loss = model(rows)
        parameters = list(model.parameters())
        for p, grad in zip(
            parameters, torch.autograd.grad(loss, parameters, retain_graph=True), strict=True
        ):
            p.grad = grad * 0.5
        loss.backward()

    Twins().train(backward)


def test_a_backward_pass_for_other_inputs_leaves_the_table_no_gradient():
    def backward(model, rows):
        model(rows[:7]).backward(inputs=[model.head.weight])
        torch.autograd.grad(model(rows[:9]), list(model.parameters()))
        assert next(model.embedding.parameters()).grad is None
        model(rows).backward(inputs=list(model.embedding.parameters()))

    Twins().train(backward)


def test_gradient_hooks_see_the_sum_of_a_pass_and_may_replace_it():
    twins, norms = Twins(), []
    for model, _ in twins.both:
        (parameter,) = model.embedding.parameters()
        parameter.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
        parameter.register_post_accumulate_grad_hook(lambda p: norms.append(p.grad.norm()))
    twins.train(lambda model, rows: (model(rows) + model(rows[:9])).backward())
    assert len(norms) == 10
    assert_close(norms[::2], norms[1::2])


@pytest.mark.parametrize("keep", [lambda grad: grad, torch.Tensor.detach, "on a tensor"])
def test_a_gradient_that_was_kept_stays_as_it_was(keep):
    module, holder = keyrow.nn.Embedding(4), torch.ones(1)
    optimizer = keyrow.optim.SGD(module.parameters())
    for scale in (1, 2, 3, 4):
        (module(torch.tensor([scale])).sum() * scale).backward()
        if scale == 2:
            holder.grad = module.handle.grad if keep == "on a tensor" else None
            kept = None if keep == "on a tensor" else keep(module.handle.grad)
        assert module.handle.grad.norm() == 2 * scale
        optimizer.zero_grad()
    assert (holder.grad if kept is None else kept).norm() == 4


@pytest.mark.parametrize("foreach", [None, True])
@pytest.mark.parametrize("order", [1, 2, float("inf")])
def test_clip_grad_norm(order, foreach):
    norms = []

    def backward(model, rows):
        for part in rows.view(2, 5, 3):
            plain(model, part)
        norms.append(clip_grad_norm_(model.parameters(), 0.01, order, foreach=foreach))
        plain(model, rows[None, :2])

    Twins("EmbeddingBag").train(backward)
    assert_close(norms[::2], norms[1::2])


@pytest.mark.parametrize("foreach", [None, True])
def test_clip_grad_value(foreach):
    def backward(model, rows):
        plain(model, rows)
        clip_grad_value_(model.parameters(), 0.1, foreach=foreach)

    Twins().train(backward)


def test_grad_scaler_skips_a_step_that_is_infinite_in_the_table_alone():
    twins = Twins()
    (ours, our_optimizer), (theirs, their_optimizer) = twins.both
    scaler = torch.amp.GradScaler("cpu")
    for step in range(4):
        rows = twins.batch()
        loss = ours(rows)
        if step == 1:
            loss = loss + ours.embedding(ours.ids[:1]).sum() * float("inf")
        else:
            plain(theirs, rows)
            their_optimizer.step()
        scaler.scale(loss).backward()
        scaler.step(our_optimizer)
        scaler.update()
        ours.zero_grad()
        theirs.zero_grad()
        twins.assert_close()
    assert (scaler.get_scale(), ours.embedding.table.step_count) == (2**15, 3)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("on_model", [True, False])
def test_zero_grad_drops_the_gradient(set_to_none, on_model):
    def backward(model, rows):
        plain(model, rows[:5])
        (model if on_model else dict(twins.both)[model]).zero_grad(set_to_none)
        plain(model, rows)

    twins = Twins(foreach=True)
    twins.train(backward)


def test_groups_schedulers_and_closures():
    twins = Twins()
    batches = [twins.batch() for _ in range(5)]
    for model, stock in twins.both:
        groups = [{"params": model.embedding.parameters(), "weight_decay": 0.5, "eps": 1e-3}]
        optimizer = type(stock)(
            [*groups, {"params": model.head.parameters()}], lr=torch.tensor(0.1)
        )
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.01], total_steps=6)
        for rows in batches:
            optimizer.zero_grad()
            assert optimizer.step(lambda m=model, r=rows: plain(m, r) or 7) == 7
            scheduler.step()
    twins.assert_close()


def test_buffers_may_be_reused_before_the_step():
    def backward(model, rows):
        ids, offsets = model.ids[rows], OFFSETS.clone()
        weights = torch.full((30,), 0.5, dtype=model.head.weight.dtype)
        out = model.embedding(ids, offsets, weights)
        grad = out.detach().cos()
        if model is twins.ours:
            ids.zero_(), offsets.zero_(), weights.zero_()
        out.backward(grad)
        grad.zero_()

    twins = Twins("EmbeddingBag", options={"mode": "sum"})
    twins.train(backward)


def test_growth_between_forward_and_step():
    def backward(model, rows):
        loss = model(rows)
        twins.ours.embedding.table.lookup(torch.randint(1, 2**50, (50_000,)))
        loss.backward()

    twins = Twins()
    twins.train(backward, steps=2)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo's own, at each graph break.
def test_activation_checkpointing_and_compile():
    Twins().train(lambda m, rows: checkpoint(m, rows, use_reentrant=False).backward())
    Twins().train(lambda m, rows: torch.compile(m, backend="aot_eager")(rows).backward(), steps=2)


def test_only_step_changes_rows_and_only_those_in_the_batch():
    module = keyrow.nn.Embedding(4)
    optimizer = keyrow.optim.AdamW(module.parameters())
    module(torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    _, before = contents(module.table)
    module(torch.tensor([2])).sum().backward()
    assert contents(module.table)[1] == before
    optimizer.step()
    _, after = contents(module.table)
    assert after[1] == before[1]
    assert after[2] != before[2]
