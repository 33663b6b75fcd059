"""Modes, empty input, saved state, and what the modules refuse."""

import copy
import io
import pickle

import pytest
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import keyrow
from helpers import Twins, contents

IDS = torch.tensor([5, -1, 2**62])


@pytest.mark.parametrize("stop", [lambda m: m.eval(), lambda m: m.requires_grad_(False)])
def test_eval_and_frozen_lookups_change_nothing(stop):
    module = keyrow.nn.Embedding(4)
    known = module(IDS[:1])
    before = contents(module.table)
    rows = stop(module)(IDS)
    assert torch.equal(rows, torch.cat([known, torch.zeros(2, 4)]))
    assert contents(module.table) == before


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("ids", "offsets", "bags"),
    [(IDS[:0], IDS[:0], 0), (IDS[:0], [0, 0], 2), (IDS[:0].view(3, 0), None, 3), (IDS, [0, 1], 2)],
    ids=["no keys", "empty bags", "empty rows", "only misses"],
)
def test_nothing_to_read(mode, ids, offsets, bags):
    module = keyrow.nn.EmbeddingBag(4, mode=mode).eval()
    optimizer = keyrow.optim.AdamW(module.parameters())
    out = module(ids, offsets)
    assert torch.equal(out, torch.zeros(bags, 4))
    out.sum().backward()
    assert torch.nn.utils.clip_grad_norm_(module.parameters(), 1, float("inf")) == 0
    optimizer.step()
    assert contents(module.table) == (1, {})
    assert torch.equal(module.table.lookup(IDS, insert=False), torch.zeros(3, 4))


def test_seeds_come_from_pytorch():
    first, second = keyrow.nn.Embedding(4), keyrow.nn.Embedding(4)
    torch.manual_seed(0)
    assert not torch.equal(first(IDS), second(IDS))
    assert torch.equal(keyrow.nn.Embedding(4)(IDS), first(IDS))
    assert torch.equal(keyrow.nn.Embedding(4, seed=3)(IDS), keyrow.Table(4, seed=3).lookup(IDS))


def build():
    model = torch.nn.Sequential(keyrow.nn.EmbeddingBag(6), torch.nn.Linear(6, 1))
    return model, keyrow.optim.AdamW(model.parameters(), lr=0.1, amsgrad=True)


def train(model, optimizer, first):
    for step in range(first, first + 3):
        model((torch.arange(12).view(4, 3) + 3 * step) * -(2**55 + 1)).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
    return contents(model[0].table), model[1].weight.tolist()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["model first", "optimizer first"])
@pytest.mark.parametrize("trained", [False, True])
def test_a_resume_from_state_dicts_gives_the_same_bits(order, trained):
    original, resumed = build(), build()
    train(*original, first=0)
    if trained:
        train(*resumed, first=4)
    file = io.BytesIO()
    torch.save([part.state_dict() for part in original], file)
    file.seek(0)
    saved = torch.load(file, weights_only=True)
    for i in order:
        resumed[i].load_state_dict(saved[i])
    assert train(*resumed, first=3) == train(*original, first=3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_model_and_optimizer_trains_on_its_own(duplicate):
    original = build()
    train(*original, first=0)
    other = duplicate(original)
    assert train(*other, first=3) == train(*original, first=3)
    assert len(list(keyrow.nn.tables(other[0]))) == 1


def test_a_wrong_state_dict_is_refused():
    module = keyrow.nn.Embedding(4)
    module(IDS)
    before = contents(module.table)
    for other, word in ((keyrow.nn.Embedding(5), "values"), (torch.nn.Embedding(3, 4), "weight")):
        with pytest.raises(RuntimeError, match=word):
            module.load_state_dict(other.state_dict())
    assert contents(module.table) == before


def test_a_gradient_from_before_a_load_is_refused():
    model, optimizer = build()
    model(IDS[None]).sum().backward()
    model.load_state_dict(model.state_dict())
    with pytest.raises(RuntimeError, match="replaced"):
        optimizer.step()


def test_a_new_optimizer_starts_fresh_and_retires_the_old_one():
    twins = Twins()
    twins.train(lambda model, rows: model(rows).backward())
    old = twins.both[0][1]
    twins.both = [(m, type(o)(m.parameters(), amsgrad=True)) for m, o in twins.both]
    twins.train(lambda model, rows: model(rows).backward())
    twins.ours(twins.batch()).backward()
    with pytest.raises(RuntimeError, match="Another optimizer"):
        old.step()
    twins.assert_close()


@pytest.mark.parametrize("stock", [torch.optim.SGD, torch.optim.AdamW, torch.optim.Adagrad])
def test_a_stock_optimizer_takes_the_dense_parameters_only(stock):
    model, _ = build()
    model(IDS[None]).sum().backward()
    with pytest.raises(TypeError, match=r"keyrow\.optim"):
        stock(model.parameters()).step()
    assert list(keyrow.nn.dense(model)) == list(model[1].parameters())
    stock(keyrow.nn.dense(model)).step()
    keyrow.optim.AdamW(keyrow.nn.tables(model)).step()
    assert model[0].table.step_count == 1


def test_a_bad_group_is_refused_before_any_change():
    model, optimizer = build()
    with pytest.raises(ValueError, match="lr"):
        keyrow.optim.AdamW(model.parameters(), lr=-1)
    model(IDS[None]).sum().backward()
    optimizer.add_param_group({"params": [torch.nn.Parameter(torch.ones(1))]})
    optimizer.param_groups[1]["eps"] = float("nan")
    with pytest.raises(ValueError, match="eps"):
        optimizer.step()
    assert model[0].table.step_count == 0


@pytest.mark.parametrize(
    ("word", "call"),
    [
        ("vocabulary", lambda m: keyrow.nn.Embedding(1000, 64)),
        ("vocabulary", lambda m: keyrow.nn.EmbeddingBag(1000, 64, mode="sum")),
        ("vocabulary", lambda m: keyrow.nn.Embedding(num_embeddings=1000, embedding_dim=64)),
        ("mode", lambda m: keyrow.nn.EmbeddingBag(4, mode="min")),
        ("input", lambda m: m(IDS.float(), IDS[:0])),
        ("input", lambda m: m([[1, 2]])),
        ("mode='sum'", lambda m: keyrow.nn.EmbeddingBag(4, "sum")),
        ("offsets", lambda m: m(IDS)),
        ("offsets", lambda m: m(IDS[None], torch.tensor([0]))),
        ("offsets", lambda m: m(IDS, IDS[:0])),
        ("offsets", lambda m: m(IDS, torch.tensor([0, 2, 1]))),
        ("offsets", lambda m: m(IDS, torch.tensor([0, 4]))),
        ("per_sample_weights", lambda m: m(IDS[None], None, torch.ones(3))),
        ("float32", lambda m: m.double()),
        ("float32", lambda m: m.to("meta")),
        ("handle", lambda m: (m.handle - 1).square().sum().backward()),
    ],
)
def test_refusals(word, call):
    module = keyrow.nn.EmbeddingBag(4, mode="sum").float().to("cpu")
    with pytest.raises((TypeError, ValueError, RuntimeError), match=word):
        call(module)
    assert len(module.table) == 0


@pytest.mark.parametrize(
    "use",
    [
        lambda p: p.grad.sum(),
        lambda p: p.grad.item(),
        lambda p: p.grad * p.grad,
        lambda p: p.grad + 1,
        lambda p: p.data.add_(p.grad),
        lambda p: torch.ones(1).copy_(p.grad),
    ],
)
def test_a_gradient_never_passes_for_its_one_element(use):
    module = keyrow.nn.Embedding(4)
    module(IDS).sum().backward()
    with pytest.raises(RuntimeError, match="keyrow"):
        use(module.handle)


def test_weight_gradients_refuse_rows_that_changed_since_the_forward_pass():
    module = keyrow.nn.EmbeddingBag(4, mode="sum")
    out = module(IDS[None], None, torch.ones(1, 3, requires_grad=True))
    module.table.assign(IDS, torch.ones(3, 4))
    with pytest.raises(RuntimeError, match="changed"):
        out.sum().backward()


def test_step_hooks_and_the_profiler_see_each_step():
    _, optimizer = build()
    seen = []
    for register in (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        register_optimizer_step_pre_hook,
        register_optimizer_step_post_hook,
    ):
        with register(lambda stepped, *_: seen.append(stepped)):
            optimizer.step()
    assert seen == [optimizer] * 4
    with torch.autograd.profiler.profile() as profile:
        optimizer.step()
    assert "Optimizer.step#AdamW.step" in [event.name for event in profile.function_events]
