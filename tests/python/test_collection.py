"""EmbeddingCollection against one dense EmbeddingBag a table."""

import pytest
import torch

import keyrow
from helpers import assert_close, everything

DIMS = {"user": 8, "items": 3, "type": 5}
FEATURES = {"user": "user", "items": "items", "clicked": "items", "type": "type"}


class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor that keyrow calls."""

    def __init__(self, bags, weights=None):
        self.bags, self.weights = bags, weights

    def keys(self):
        return list(self.bags)

    def lengths(self):
        return torch.tensor([len(bag) for own in self.bags.values() for bag in own]).int()

    def values(self):
        return torch.cat([bag for own in self.bags.values() for bag in own])

    def weights_or_none(self):
        return self.weights


def twins(mode, **options):
    tables = {name: {"dim": dim} for name, dim in DIMS.items()} | {"user": 8}
    ours = keyrow.nn.EmbeddingCollection(
        tables, {"clicked": "items"}, mode=mode, init=keyrow.Normal(0, 1), **options
    )
    theirs = {
        name: table.lookup(torch.arange(30)).double().requires_grad_()
        for name, table in ours.tables.items()
    }
    return ours, theirs


def random_bags(count=6):
    return {
        name: [torch.randint(30, (n,)) for n in torch.randint(5, (count,))] for name in FEATURES
    }


def with_offsets(bags):
    return torch.cat(bags), torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)


def assert_trains_alike(ours, theirs, outputs, expected):
    assert list(outputs) == list(expected)
    assert_close(outputs, expected)
    for results in (outputs, expected):
        sum((rows * (n + 1)).sin().sum() for n, rows in enumerate(results.values())).backward()
    keyrow.optim.SGD(ours.parameters(), lr=0.1).step()
    torch.optim.SGD(theirs.values(), lr=0.1).step()
    assert_close({name: t.lookup(torch.arange(30)) for name, t in ours.tables.items()}, theirs)


@pytest.mark.parametrize("count", [1, 6, 700, 9000])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_each_form_of_a_feature(mode, count):
    ours, theirs = twins(mode)
    bags = random_bags(min(count, 700))
    batch = {
        "type": torch.randint(30, (count,), dtype=torch.int32),
        "clicked": with_offsets(bags["clicked"]),
        "items": torch.randint(30, (3, count)).T,
        "user": torch.nested.nested_tensor(bags["user"], layout=torch.jagged),
    }
    arguments = batch | {"type": (batch["type"][:, None],), "items": (batch["items"],)}
    arguments["user"] = with_offsets(bags["user"])
    expected = {
        name: torch.nn.functional.embedding_bag(ids, theirs[FEATURES[name]], *rest, mode=mode)
        for name, (ids, *rest) in arguments.items()
    }
    outputs = ours(batch)
    scaled = ({name: rows / count for name, rows in each.items()} for each in (outputs, expected))
    assert_trains_alike(ours, theirs, *scaled)


def test_a_keyed_jagged_tensor_with_weights():
    ours, theirs = twins("sum")
    bags = random_bags()
    weights = torch.rand(len(Jagged(bags).values()), requires_grad=True)
    exact = weights.detach().double().requires_grad_()
    parts = exact.split([sum(map(len, own)) for own in bags.values()])
    expected = {}
    for (name, own), part in zip(bags.items(), parts, strict=True):
        ids, offsets = with_offsets(own)
        expected[name] = torch.nn.functional.embedding_bag(
            ids, theirs[FEATURES[name]], offsets, mode="sum", per_sample_weights=part
        )
    assert_trains_alike(ours, theirs, ours(Jagged(bags, weights)), expected)
    assert_close(weights.grad, exact.grad)


def test_without_pooling_each_id_gets_a_row():
    ours, theirs = twins(None)
    batch = {"clicked": torch.randint(30, (4, 2, 3)), "items": torch.randint(30, (4,))}
    expected = {name: theirs["items"][ids] for name, ids in batch.items()}
    assert_trains_alike(ours, theirs, ours(batch), expected)


@pytest.mark.parametrize("mode", [None, "sum", "max"])
@pytest.mark.parametrize("use", [lambda x: x, lambda x: x.T.contiguous(), lambda x: x.sum(0)])
def test_gradients_of_any_strides(mode, use):
    ours, theirs = twins(mode)
    batch = {name: torch.randint(30, (9,)) for name in DIMS}
    expected = {name: theirs[name][ids] for name, ids in batch.items()}
    joined = ({"all": use(torch.cat([*rows.values()], 1))} for rows in (ours(batch), expected))
    assert_trains_alike(ours, theirs, *joined)


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
@pytest.mark.parametrize("use", [lambda x: x, lambda x: x.T.contiguous(), lambda x: x.sum(0)])
def test_concat_has_the_features_in_the_order_of_their_declaration(mode, use):
    ours, theirs = twins(mode, concat=True)
    ids = {name: torch.randint(30, (9, 1)) for name in ("user", "items", "type", "clicked")}
    if mode:
        ids["items"] = torch.randint(30, (9, 3))
    expected = [
        torch.nn.functional.embedding_bag(bags, theirs[FEATURES[name]], mode=mode or "sum")
        for name, bags in ids.items()
    ]
    rows = ours({name: bags.squeeze(1) for name, bags in reversed(ids.items())})
    assert_trains_alike(ours, theirs, {"all": use(rows)}, {"all": use(torch.cat(expected, 1))})


@pytest.mark.parametrize("concat", [False, True])
@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3), (0, 4)])
def test_a_batch_that_is_one_tensor(shape, concat):
    ours, theirs = twins("mean", concat=concat)
    batch = torch.randint(30, shape, dtype=torch.int32)
    expected = {}
    for name, ids in zip(["user", "items", "type", "clicked"], batch.unbind(1), strict=True):
        rows = theirs[FEATURES[name]][ids]
        expected[name] = rows.mean(1) if rows.ndim == 3 else rows
    if concat:
        expected = {"all": torch.cat([*expected.values()], 1)}
    assert_trains_alike(ours, theirs, {"all": ours(batch)} if concat else ours(batch), expected)


def test_a_keyed_jagged_tensor_may_have_other_features():
    ours, theirs = twins("sum", concat=True)
    bags = random_bags()
    rows = ours(Jagged({"other": bags["user"], "type": bags["type"], "items": bags["items"]}))
    expected = [
        torch.stack([theirs[name][bag].sum(0) for bag in bags[name]]) for name in ("items", "type")
    ]
    assert_trains_alike(ours, theirs, {"all": rows}, {"all": torch.cat(expected, 1)})


def test_features_that_share_a_table_are_weighted_and_used_apart():
    ours, theirs = twins("sum")
    ids = torch.randint(30, (4, 3))
    for used in ("items", "clicked"):
        weights = torch.rand(4, 3, requires_grad=True)
        exact = weights.detach().double().requires_grad_()
        rows = ours({"items": ids + 0, "clicked": (ids, None, weights)})
        scale = exact[..., None] if used == "clicked" else 1
        expected = (theirs["items"][ids] * scale).sum(1)
        assert_trains_alike(ours, theirs, {used: rows[used]}, {used: expected})
        assert_close(weights.grad, exact.grad)
        ours.zero_grad()
        theirs["items"].grad = None


@pytest.mark.parametrize(
    ("word", "mode", "batch"),
    [
        ("samples", "sum", {"user": torch.tensor([99]), "type": torch.tensor([98, 99])}),
        ("one axis", None, {"user": torch.tensor([[98, 99]])}),
        ("none of the features", "sum", {}),
        (r"\[samples, 4\]", "sum", torch.full((2, 3), 99)),
    ],
)
def test_what_concat_refuses(word, mode, batch):
    ours, _ = twins(mode, concat=True)
    with pytest.raises(ValueError, match=word):
        ours(batch)
    assert [len(table) for table in ours.tables.values()] == [30] * 3


def test_each_group_steps_its_tables_with_its_own_settings():
    ours, theirs = twins("sum", concat=True)
    ours["items"].requires_grad_(False)
    ours(torch.tensor([[1, 2, 3, 4]])).sum().backward()
    groups = [{"params": ours["user"].parameters(), "lr": 2}, {"params": ours["type"].parameters()}]
    keyrow.optim.SGD(groups, lr=1).step()
    for name, key, change in (("user", 1, 2), ("items", 2, 0), ("type", 3, 1)):
        assert_close(ours.tables[name].lookup(torch.tensor(key)), theirs[name][key] - change)


def test_an_unused_or_frozen_table_takes_no_step():
    ours, _ = twins("sum")
    ours["type"].requires_grad_(False)
    rows = ours(dict.fromkeys(FEATURES, torch.tensor([1, 77])))
    (rows["user"].sum() + rows["type"].sum()).backward()
    keyrow.optim.AdamW(ours.parameters()).step()
    assert [(t.step_count, len(t)) for t in ours.tables.values()] == [(1, 31), (0, 31), (0, 30)]


def test_features_that_share_a_table_do_not_evict_each_other():
    ours = keyrow.nn.EmbeddingCollection({"a": 2}, {"b": "a"}, max_rows=4, eviction="lfu")
    ours({"a": torch.tensor([1, 1, 2, 2, 3, 3])})
    ours({"a": torch.tensor([7, 8]), "b": torch.tensor([9, 10])})
    assert sorted(ours.export()["a"].keys) == [7, 8, 9, 10]


def test_state_dicts_and_exports_carry_all_tables():
    ours, _ = twins("sum", seed=1)
    assert len({table.seed for table in ours.tables.values()}) == 3
    loaded, restored = (keyrow.nn.EmbeddingCollection(DIMS, {"clicked": "items"}) for _ in range(2))
    loaded.load_state_dict(ours.state_dict())
    restored.restore(ours.export())
    batch = dict.fromkeys(FEATURES, torch.arange(30))
    for other in (loaded, restored):
        assert_close(other(batch), ours(batch), tolerance=0)


@pytest.mark.parametrize(
    ("word", "bad"),
    [
        ("unknown features", {"other": torch.tensor([1])}),
        ("clicked", {"clicked": torch.tensor([1.0])}),
        ("clicked", {"clicked": [1]}),
        ("clicked", {"clicked": torch.ones(1, 1, 1, dtype=torch.int64)}),
        ("offsets", {"clicked": (torch.tensor([1]), torch.tensor([0, 2]))}),
        ("offsets", {"clicked": (torch.tensor([1]), torch.tensor([1]))}),
        ('"sum"', {"clicked": (torch.tensor([1]), torch.tensor([0]), torch.ones(1))}),
    ],
)
def test_a_bad_feature_changes_no_table(word, bad):
    ours, _ = twins("mean")
    before = [everything(table) for table in ours.tables.values()]
    with pytest.raises((TypeError, ValueError), match=word):
        ours({"user": torch.tensor([99]), "items": torch.tensor([99])} | bad)
    assert [everything(table) for table in ours.tables.values()] == before


def test_a_refused_gradient_changes_no_table_even_in_a_new_optimizers_first_step():
    ours, _ = twins("sum", concat=True)
    ours(torch.ones(1, 4, dtype=torch.int64)).sum().backward()
    first = keyrow.optim.AdamW(ours.parameters())
    first.step()
    ours["type"].load_state_dict(ours["type"].state_dict())
    before = [everything(table) for table in ours.tables.values()]
    with pytest.raises(RuntimeError, match="replaced"):
        keyrow.optim.Adagrad(ours.parameters()).step()
    assert [everything(table) for table in ours.tables.values()] == before
    ours["type"].zero_grad()
    first.step()
    assert [table.step_count for table in ours.tables.values()] == [2, 2, 1]
