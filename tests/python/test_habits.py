"""What users of torch.nn.Embedding and EmbeddingBag count on, against those modules."""

import copy
import io
import itertools
import pickle

import pytest
import torch
from torch.autograd import forward_ad
from torch.optim import swa_utils

import keyrow
from helpers import LIMIT_ADDRESS_SPACE, assert_close, contents, everything, run_python

IDS = torch.tensor([[3, 1, 3], [0, 2, 3]])
KINDS = [("Embedding", {})] + [("EmbeddingBag", {"mode": m}) for m in ("sum", "mean", "max")]


def pair(kind, weight, **options):
    return [
        getattr(library, kind).from_pretrained(weight.clone(), freeze=False, **options)
        for library in (keyrow.nn, torch.nn)
    ]


def assert_steps_alike(ours, theirs, *arguments, tolerance=2e-5):
    results = [module(*arguments) for module in (ours, theirs)]
    assert_close(*results, tolerance)
    assert results[0].dtype == results[1].dtype
    grad = torch.randn_like(results[1])
    for library, module, rows in zip((keyrow, torch), (ours, theirs), results, strict=True):
        rows.backward(grad)
        library.optim.SGD(module.parameters(), lr=0.5).step()
        module.zero_grad()
    keys = torch.tensor([key for key in range(len(theirs.weight)) if key != theirs.padding_idx])
    assert_close(ours.table.lookup(keys, insert=False), theirs.weight[keys], tolerance)


@pytest.mark.parametrize("norm", [{"max_norm": 1.0}, {"max_norm": 6.0, "norm_type": 0.5}])
@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_max_norm_shortens_the_rows_that_are_read(kind, options, norm):
    ours, theirs = pair(kind, torch.randn(6, 4) * torch.rand(6, 1) * 2, **options, **norm)
    for _ in range(3):
        assert_steps_alike(ours, theirs, IDS)
    rows = ours.table.export()
    assert rows.counters[rows.keys.argsort()].tolist() == [3, 3, 3, 9, 0, 0]


def test_max_norm_shortens_the_padding_row():
    assert_steps_alike(*pair("Embedding", torch.randn(5, 4) * 9, max_norm=1, padding_idx=3), IDS)


def test_max_norm_shortens_a_new_row_and_gives_an_absent_key_none():
    module = keyrow.nn.Embedding(4, max_norm=1, init=keyrow.Constant(3), default=2)
    assert_close(module(IDS), torch.full((2, 3, 4), 0.5))
    module.eval()(IDS + 9)
    assert module.num_embeddings == 4


@pytest.mark.parametrize("padding_idx", [None, 0])
def test_scale_grad_by_freq(padding_idx):
    weight, options = torch.randn(5, 4), {"padding_idx": padding_idx, "scale_grad_by_freq": True}
    assert_steps_alike(*pair("Embedding", weight, **options), IDS)
    # PyTorch's EmbeddingBag takes another key's count on a CPU, so its Embedding is the reference.
    ours, theirs = (
        pair("EmbeddingBag", weight, **options)[0],
        pair("Embedding", weight, **options)[1],
    )
    real = (padding_idx != IDS)[..., None] if padding_idx is not None else torch.ones(2, 3, 1)
    theirs.register_forward_hook(lambda _, __, rows: (rows * real).sum(1) / real.sum(1))
    assert_steps_alike(ours, theirs, IDS)


def test_sparse_changes_nothing():
    assert_steps_alike(*pair("Embedding", torch.randn(5, 4), sparse=True), IDS)


@pytest.mark.parametrize("ids", [IDS, torch.full((2, 1000), 2), IDS[:, :1].expand(2, 3)])
@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_the_padding_row_is_read_as_given_and_never_trained_or_pooled(kind, options, ids):
    ours, theirs = pair(kind, torch.randn(5, 4), padding_idx=-3, **options)
    for _ in range(2):
        assert_steps_alike(ours, theirs, ids)
    loaded = getattr(keyrow.nn, kind)(4, padding_key=2, **options)
    loaded.load_state_dict(ours.state_dict())
    assert_close(loaded(ids), theirs(ids))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("kind", "options"), KINDS[1:])
def test_bags_of_each_type_with_empty_ones_among_them(kind, options, dtype):
    integers, flags = (torch.int32, torch.int64), (False, True)
    for id_type, offset_type, last, empty in itertools.product(integers, integers, flags, flags):
        weight = torch.randn(5, 6).to(dtype)[:, :3]
        ours, theirs = pair(kind, weight, include_last_offset=last, **options)
        ids = torch.tensor([] if empty else [4, 2, 2, 0, 1, 2], dtype=id_type)
        offsets = torch.tensor([0, 0, 2, 2, 6, 6][: 5 + last], dtype=offset_type) * (not empty)
        weights = torch.rand(len(ids)).to(dtype) if options["mode"] == "sum" else None
        tolerance = max(8 * torch.finfo(dtype).eps, 2e-5)
        assert_steps_alike(ours, theirs, ids, offsets, weights, tolerance=tolerance)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_ids_of_unusual_shapes(shape):
    assert_steps_alike(*pair("Embedding", torch.randn(5, 4)), torch.ones(shape, dtype=torch.int64))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float64])
def test_from_pretrained_takes_any_real_type(dtype):
    weight = torch.arange(15).view(5, 3).to(dtype)
    assert_close(keyrow.nn.Embedding.from_pretrained(weight)(IDS), weight[IDS].float())
    with pytest.raises(ValueError, match="padding_idx"):
        keyrow.nn.Embedding.from_pretrained(weight, padding_idx=-6)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("ids", [IDS, IDS[:1].expand(3, 3), torch.full((1, 3), 2), IDS[:, :0]])
def test_weights_get_a_gradient_but_not_at_padding(ids, frozen):
    found = []
    for module in pair("EmbeddingBag", torch.arange(20.0).view(5, 4), mode="sum", padding_idx=2):
        weights = torch.ones(ids.numel(), requires_grad=True)
        offsets = torch.arange(len(ids)) * ids.shape[1]
        rows = module.requires_grad_(not frozen)(ids.flatten(), offsets, weights)
        found.append((rows, *torch.autograd.grad(rows.square().sum(), weights)))
    assert_close(*found)


@pytest.mark.parametrize(
    ("word", "arguments"),
    [
        ("2-D without", (IDS, torch.tensor([0]))),
        ("2-D without", (IDS[0],)),
        ("2-D without", (IDS[None],)),
        ("one axis", (IDS[0], torch.zeros(1, 1, dtype=torch.int64))),
        ("offsets", (IDS[0], torch.tensor([1, 2]))),
        ("offsets", (IDS[0], torch.tensor([0, 100]))),
        ("shape", (IDS[0], torch.tensor([0]), torch.ones(2))),
        ("shape", (IDS, None, torch.ones(6))),
    ],
)
def test_a_bag_refuses_what_the_twin_refuses(word, arguments):
    ours, theirs = pair("EmbeddingBag", torch.randn(5, 4), mode="sum")
    with pytest.raises((RuntimeError, ValueError)):
        theirs(*arguments)
    with pytest.raises(ValueError, match=word):
        ours(*arguments)


def test_a_default_dtype_of_float64_changes_nothing():
    torch.set_default_dtype(torch.float64)
    try:
        assert_steps_alike(*pair("EmbeddingBag", torch.randn(5, 4).float()), IDS)
    finally:
        torch.set_default_dtype(torch.float32)


def test_reset_parameters_draws_each_row_again():
    module = keyrow.nn.Embedding(64, init=keyrow.Uniform(2, 3))
    draws = []
    for seed in (1, 2, 1):
        module.table.assign(IDS, torch.zeros(2, 3, 64))
        torch.manual_seed(seed)
        module.reset_parameters()
        draws.append(module(IDS))
    assert 2 <= draws[0].min() < draws[0].max() <= 3
    assert [torch.equal(draws[0], other) for other in draws[1:]] == [False, True]


@pytest.mark.parametrize("name", ["table", "weight"])
def test_tied_tables_train_as_one_also_inside_a_collection(name):
    many = keyrow.nn.EmbeddingCollection({"a": 2, "b": 2}, init=keyrow.Constant(0), concat=True)
    setattr(many["b"], name, getattr(many["a"], name))
    for model in (copy.deepcopy(many), pickle.loads(pickle.dumps(many)), many):
        model(torch.tensor([[7, 7], [7, 8]])).sum().backward()
        keyrow.optim.SGD(model.parameters(), lr=1).step()
        assert model(torch.tensor([[8, 7]])).tolist() == [[-1, -1, -3, -3]]
    with pytest.raises(ValueError, match="dim 3"):
        setattr(keyrow.nn.Embedding(3), name, getattr(many["a"], name))


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.8)}])
def test_an_average_follows_keys_that_come_and_go(options):
    ours = keyrow.nn.Embedding(4, init=keyrow.Normal(0, 1), seed=5)
    first = keyrow.Table(4, init=keyrow.Normal(0, 1), seed=5).lookup(torch.arange(8))
    theirs = torch.nn.Embedding.from_pretrained(first, freeze=False)
    averages = [
        keyrow.optim.AveragedModel(ours, **options),
        swa_utils.AveragedModel(theirs, **options),
    ]
    for step in range(5):
        for library, module, average in zip((keyrow, torch), (ours, theirs), averages, strict=True):
            module(IDS + step).sin().sum().backward()
            library.optim.SGD(module.parameters(), lr=0.3).step()
            module.zero_grad()
            average.update_parameters(module)
        ours.table.erase([0])
    assert_close(*(average.eval()(torch.arange(1, 8)) for average in averages))
    assert 0 not in averages[0].module.table


def test_a_slow_average_of_16_bit_rows_moves():
    module = keyrow.nn.Embedding(1, dtype="bfloat16", init=keyrow.Constant(1))
    average = keyrow.optim.AveragedModel(module, avg_fn=swa_utils.get_ema_avg_fn(0.999))
    for value in (1.0, 2.0):
        module.table.assign([3], [[value]])
        average.update_parameters(module)
    assert average(torch.tensor(3)).item() == pytest.approx(1.001)


def test_state_dicts_save_with_empty_tables_and_no_state():
    model = keyrow.nn.EmbeddingCollection({"used": 2, "unused": 3})
    optimizer = keyrow.optim.SGD(model.parameters())
    model({"used": IDS})["used"].sum().backward()
    optimizer.step()
    torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    other = keyrow.nn.EmbeddingCollection({"used": 2, "unused": 3})
    parts = (other, keyrow.optim.SGD(other.parameters()))
    for part, state in zip(parts, torch.load(io.BytesIO(file.getvalue())), strict=True):
        part.load_state_dict(state)
    assert [contents(t) for t in other.tables.values()] == [
        contents(t) for t in model.tables.values()
    ]


def test_the_state_dicts_of_two_tables_line_up_by_key_or_do_not_mix():
    first, second, third = (keyrow.nn.Embedding(2) for _ in range(3))
    keys = torch.tensor([5, -1, 9])
    expected = (first(keys) + second(keys.flip(0)).flip(0)) / 2
    third(keys + 1)
    state = first.state_dict()
    with pytest.raises(RuntimeError, match="different keys"):
        copy.deepcopy(state)["values"] / 2 + third.state_dict()["values"] / 2
    state["values"] += second.state_dict()["values"]
    state["values"] /= 2
    third.load_state_dict(state)
    assert_close(third(keys), expected)
    first(keys)


def test_an_edit_to_the_state_dict_of_one_tied_module_holds_for_both():
    model = torch.nn.ModuleList(keyrow.nn.Embedding(2) for _ in range(3))
    model[2].weight = model[0].weight
    rows = [module(IDS) for module in model]
    state = model.state_dict()
    state["0.values"].mul_(2)
    model.load_state_dict(state)
    assert_close([module(IDS) for module in model], [rows[0] * 2, rows[1], rows[0] * 2])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own, in make_dual.
def test_a_forward_mode_gradient_is_not_dropped():
    bag = keyrow.nn.EmbeddingBag.from_pretrained(torch.ones(4, 2), mode="sum")
    with forward_ad.dual_level():
        weights = forward_ad.make_dual(torch.ones(2, 3), torch.ones(2, 3))
        with pytest.raises(RuntimeError, match="Forward-mode"):
            bag(IDS, per_sample_weights=weights)


def test_a_write_to_an_optimizers_state_dict_is_not_passed_over():
    module = keyrow.nn.Embedding(2)
    optimizer = keyrow.optim.AdamW(module.parameters())
    module(IDS).sum().backward()
    optimizer.step()
    optimizer.state_dict()["state"][0]["state"].zero_()
    with pytest.raises(RuntimeError, match="never loaded"):
        optimizer.step()
    optimizer.step()
    assert module.table.step_count == 2


@pytest.mark.parametrize("backend", [None, "eager"])
def test_inference_mode_changes_nothing_even_in_train_mode(backend):
    module = keyrow.nn.Embedding(4, max_rows=6)
    module(IDS)
    before = everything(module.table)
    with torch.inference_mode():
        rows = (torch.compile(module, backend=backend) if backend else module)(IDS + 9)
    assert not rows.any()
    assert everything(module.table) == before


@pytest.mark.parametrize("kind", ["AdamW", "RowwiseAdagrad"])
def test_training_goes_on_after_export_and_restore(kind):
    def train(model, optimizer):
        model(IDS[:, :1]).sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return contents(model.tables["a"])

    models = [keyrow.nn.EmbeddingCollection({"a": 1}, concat=True) for _ in range(2)]
    first, second = ((m, getattr(keyrow.optim, kind)(m.parameters(), lr=0.1)) for m in models)
    train(*first)
    models[1].restore(models[0].export())
    assert train(*second) == train(*first)


def test_a_gradient_from_before_a_conversion_is_not_passed_over():
    module = keyrow.nn.Embedding(4)
    module(IDS).sum().backward()
    with pytest.raises(RuntimeError, match="replaced"):
        keyrow.optim.SGD(module.half().parameters()).step()


def test_map_location_decides_the_device_of_a_pickled_table():
    module = keyrow.nn.Embedding(4)
    rows = module(IDS)
    # What torch.load makes of a GPU's table under map_location="cpu".
    state = module.table.__getstate__() | {"on_device": torch.zeros(1, device="cpu")}
    state["options"]["device"] = "cuda:7"
    table = keyrow.Table.__new__(keyrow.Table)
    table.__setstate__(state)
    assert table.device == "cpu"
    assert torch.equal(table.lookup(IDS), rows)


def test_a_tracer_cannot_take_a_tables_rows_for_a_constant():
    table = keyrow.Table(4)
    with pytest.raises(RuntimeError, match="traced"):
        torch.fx.experimental.proxy_tensor.make_fx(lambda ids: table.lookup(ids))(IDS)


def test_a_read_only_table_stays_so(tmp_path):
    module = keyrow.nn.Embedding(4, init=keyrow.Constant(1))
    module(IDS)
    module.table.save(tmp_path / "table")
    module.table = keyrow.Table.load(tmp_path / "table", read_only=True)
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module.half()):
        assert other(torch.tensor([3, 77]))[:, 0].tolist() == [1, 0]
        assert (other.table.read_only, len(other.table)) == (True, 4)


def test_a_copy_and_a_conversion_need_little_beyond_their_result():
    code = """
import copy, torch
torch.set_num_threads(1)
module = keyrow.nn.Embedding(256, capacity=100_000)
module.table.optimizer = keyrow.AdamW()
for keys in np.arange(100_000).reshape(100, -1):
    module.table.lookup(keys)
size = module.table.nbytes
allow(size + size // 4)
print(len(copy.deepcopy(module).table), module.half().table.dtype)
"""
    assert run_python(LIMIT_ADDRESS_SPACE + code) == "100000 float16\n"
