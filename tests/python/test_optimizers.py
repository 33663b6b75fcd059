"""Each optimizer against PyTorch's, or against its paper's formula in float64."""

import numpy as np
import pytest
import torch

import keyrow
from helpers import assert_close


class RowwiseAdagrad:
    def __init__(self, params, lr, weight_decay=0, initial_accumulator_value=0, lr_decay=0):
        self.params, self.lr, self.decay, self.lr_decay = params, lr, weight_decay, lr_decay
        self.sums = [initial_accumulator_value] * len(params)
        self.steps = 0

    @torch.no_grad()
    def step(self):
        for i, p in enumerate(self.params):
            g = p.grad + self.decay * p
            self.sums[i] = self.sums[i] + (g * g).mean(1, keepdim=True)
            p -= self.lr / (1 + self.steps * self.lr_decay) * g / (self.sums[i].sqrt() + 1e-10)
        self.steps += 1


class Ftrl:
    """Algorithm 1 of McMahan et al., 2013."""

    def __init__(self, params, lr, l1, l2, beta, initial_accumulator_value, maximize):
        self.params, self.settings, self.maximize = params, (lr, l1, l2, beta), maximize
        self.z = [torch.zeros_like(p) for p in params]
        self.n = [torch.full_like(p, initial_accumulator_value) for p in params]

    @torch.no_grad()
    def step(self):
        alpha, l1, l2, beta = self.settings
        for p, z, n in zip(self.params, self.z, self.n, strict=True):
            g = -p.grad if self.maximize else p.grad
            z += g - ((n + g * g).sqrt() - n.sqrt()) / alpha * p
            n += g * g
            p[:] = -(z - z.sign() * l1) / ((beta + n.sqrt()) / alpha + l2) * (z.abs() > l1)


FTRL = {"l1": 1.5, "l2": 0.3, "beta": 0.5, "initial_accumulator_value": 0.1}
DECAYS = {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}
CASES = [
    ("SGD", torch.optim.SGD, {}),
    ("SGD", torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", torch.optim.SGD, {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adagrad", torch.optim.Adagrad, {}),
    ("Adagrad", torch.optim.Adagrad, DECAYS | {"eps": 0.1, "maximize": True}),
    ("RowwiseAdagrad", RowwiseAdagrad, {}),
    ("RowwiseAdagrad", RowwiseAdagrad, DECAYS),
    ("Ftrl", torch.optim.Adagrad, {}),
    ("Ftrl", Ftrl, FTRL | {"maximize": False}),
    ("Ftrl", Ftrl, FTRL | {"maximize": True}),
    ("AdamW", torch.optim.AdamW, {"amsgrad": True}),
]


@pytest.mark.parametrize("dim", [1, 4, 16, 45])
@pytest.mark.parametrize(("name", "reference", "settings"), CASES)
def test_tables_and_dense_parameters_follow_the_reference(name, reference, settings, dim):
    keys = torch.arange(20) << 40
    module = keyrow.nn.Embedding(dim, init=keyrow.Normal(0, 1))
    table = keyrow.Table(dim, optimizer=getattr(keyrow, name)(lr=0.1, **settings))
    table.assign(keys, module(keys))
    dense = module(keys).detach().requires_grad_()
    exact = dense.detach().double().requires_grad_()
    ours = getattr(keyrow.optim, name)([*module.parameters(), dense], lr=0.1, **settings)
    theirs = reference([exact], lr=0.1, **settings)
    for step in range(6):
        dense.grad = torch.randn(20, dim)
        exact.grad = dense.grad.double()
        module(keys).backward(dense.grad)
        table.apply(keys.repeat(2), dense.grad.repeat(2, 1) / 2)
        ours.step()
        ours.zero_grad()
        theirs.step()
        for actual in (module(keys), table.lookup(keys), dense):
            assert_close(actual, exact)
        if step == 2:
            saved = ours.state_dict()
            ours = getattr(keyrow.optim, name)([*module.parameters(), dense])
            ours.load_state_dict(saved)


@pytest.mark.parametrize("state_dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("name", "_", "settings"), CASES)
def test_16_bit_storage_follows_float32(name, _, settings, dtype, state_dtype, rng):
    keys, dim = np.arange(300), 39
    options = {"optimizer": getattr(keyrow, name)(lr=0.1, **settings), "init": keyrow.Constant(0.5)}
    wide = keyrow.Table(dim, **options)
    narrow = keyrow.Table(dim, dtype=dtype, state_dtype=state_dtype, **options)
    for grads in rng.standard_normal((5, len(keys), dim)):
        for table in (wide, narrow):
            table.lookup(keys)
            table.apply(keys, grads)
    errors = narrow.lookup(keys) - wide.lookup(keys)
    assert abs(errors).max() < (0.05 if "bfloat16" in (dtype, state_dtype) else 0.007)
    assert abs(errors.mean()) < 2e-4


def test_ftrl_zeroes_weak_weights_and_leaves_those_without_a_gradient():
    table = keyrow.Table(3, optimizer=keyrow.Ftrl(lr=0.1, l1=1), init=keyrow.Constant(0.01))
    table.lookup([1])
    table.apply([1], [[0.5, 5, 0]])
    assert table.lookup([1])[0] == pytest.approx([0, -0.07, 0.01])


@pytest.mark.parametrize("lr", [0.01, 0, 1])
def test_a_new_learning_rate_keeps_ftrls_zeros_and_what_it_learned(lr):
    keys = torch.arange(100)
    module = keyrow.nn.Embedding(50, init=keyrow.Constant(0))
    dense = torch.zeros(100, 50, requires_grad=True)
    exact = dense.detach().double()
    ours = keyrow.optim.Ftrl([module.weight, dense], lr=0.1, l1=20)
    theirs = Ftrl([exact], 0.1, 20, 0, 0, 0, maximize=False)
    for step in range(101):
        if step == 100:
            learned, ours.param_groups[0]["lr"] = exact.clone(), lr
        exact.grad = torch.randn(100, 50, dtype=torch.float64)
        (module(keys) + dense).backward(exact.grad.float())
        ours.step()
        ours.zero_grad()
        theirs.step()
    for rows in (module(keys), dense):
        assert ((rows == 0) != (exact == 0)).float().mean() < 0.015
        assert (rows == 0).float().mean() > 0.93
        assert (rows - learned).abs().max() < lr / 2 + 1e-5  # A step is about lr g / sqrt(100).


@pytest.mark.parametrize("dim", [3, 64])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("name", "_", "settings"), CASES)
def test_float16_state_saturates(name, _, settings, dtype, dim):
    optimizer = getattr(keyrow, name)(lr=1e-4, **settings)
    table = keyrow.Table(dim, dtype=dtype, state_dtype="float16", optimizer=optimizer)
    table.lookup([1, 2])
    for size in (1e7, 1.0, 1.0):
        table.apply([1, 2], np.full((2, dim), size) * [[1], [-1]])
        rows = table.export()
        assert all(np.isfinite(array).all() for array in (rows.values, *rows.state.values()))


def test_restored_float16_state_saturates():
    table = keyrow.Table(1, state_dtype="float16", optimizer=keyrow.AdamW())
    table.restore(keyrow.Rows([1], [[0.0]], {"m": [[-1e7]], "v": [[1e14]]}))
    state = table.export().state
    assert (state["m"].item(), state["v"].item()) == (-65504, 65504**2)


def test_ftrl_goes_on_from_an_assigned_row():
    table = keyrow.Table(1, optimizer=keyrow.Ftrl(lr=0.1))
    for value in (0.0, 5.0):
        table.assign([1], [[value]])
        table.apply([1], [[1.0]])
    assert table.lookup([1]).item() == pytest.approx(5 - 0.1 / 2**0.5)


def test_an_optimizer_cannot_turn_into_another_after_a_step():
    table = keyrow.Table(3, optimizer=keyrow.SGD())
    table.optimizer = keyrow.AdamW()
    table.apply([1], np.ones((1, 3)))
    with pytest.raises(ValueError, match="same state"):
        table.optimizer = keyrow.Ftrl()
    assert table.optimizer == keyrow.AdamW()


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (keyrow.SGD, "momentum", -1),
        (keyrow.SGD, "nesterov", True),
        (keyrow.Adagrad, "lr_decay", -1),
        (keyrow.RowwiseAdagrad, "eps", np.nan),
        (keyrow.Ftrl, "l1", -1),
    ],
)
def test_a_bad_setting_is_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})
