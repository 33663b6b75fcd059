"""In-place methods and `nn.init` on a handle, its gradient and a state dict, beside a twin."""

import warnings
from functools import partial

import pytest
import torch
from torch import Tensor, nn

import keyrow
from twin_model import IDS, ROWS, Model, rows_of, weight, with_gradient


@pytest.mark.parametrize(
    "draw",
    [
        lambda m: nn.init.normal_(weight(m), 3, std=0.1),
        lambda m: nn.init.uniform_(weight(m), 2, 4),
        lambda m: weight(m).data.normal_(mean=-2, generator=torch.Generator()),
        lambda m: weight(m).data.uniform_(-5, to=-4),
    ],
)
def test_a_random_init_has_the_twins_distribution_in_old_rows_and_new(draw):
    ours, theirs = Model(keyrow), Model(torch)
    draw(ours), draw(theirs)
    std, mean = torch.std_mean(rows_of(theirs))
    for rows in (rows_of(ours), ours.rows(IDS + ROWS).detach()):
        assert torch.std_mean((rows - mean) / std) == pytest.approx((1, 0), abs=0.12)


TARGETS = {
    "weight": weight,
    "data": lambda m: weight(m).data,
    "grad": lambda m: weight(with_gradient(m)).grad,
    "state dict": lambda m: m.state_dict()["rows.values" if m.ours else "rows.weight"],
}
OPERATORS = [f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")]
IN_PLACE = [name for name in dir(Tensor) if name.endswith("_") and not name.startswith("_")]
INITS = [name for name in dir(nn.init) if name.endswith("_") and not name.startswith("_")]
# The test above has the first two. The others change no value of the twin.
LEFT_OUT = {"normal_", "uniform_", "share_memory_", "detach_", "requires_grad_"}


def arguments_for(x):
    ones, first = torch.ones(x.shape), torch.zeros(1, dtype=torch.int64)
    yield from [(), (0.5,), (-0.5, 0.001), (ones,), (ones, 0.5), (ones, ones), (0,), (0, 0)]
    yield from [(ones > 0, 0.5), (0, first, 0.5), (0, first, ones[:1]), (torch.sin,), (2, 0, 0.5)]


def outcome(model, target, call, choice):
    x = TARGETS[target](model)
    arguments = list(arguments_for(x))[choice]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        call(x, *arguments)
    if target == "grad":
        (keyrow if model.ours else torch).optim.SGD(model.parameters(), lr=1).step()
    return rows_of(model)


@pytest.mark.parametrize("target", TARGETS)
def test_each_method_that_works_in_place(target):
    def method(name, x, *arguments):
        return getattr(x, name)(*arguments)

    calls = {name: partial(method, name) for name in (*IN_PLACE, *OPERATORS, "__setitem__")}
    if target == "grad":
        del calls["fill_diagonal_"]  # PyTorch refuses it for the one axis, before keyrow can.
    else:
        calls |= {f"init.{name}": getattr(nn.init, name) for name in INITS}
    untouched, compared, unclear = rows_of(Model(torch)), [], {}
    for name, call in calls.items():
        if name.removeprefix("init.") in LEFT_OUT:
            continue
        for choice, arguments in enumerate(arguments_for(untouched)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    assert call(untouched.clone(), *arguments) is not NotImplemented
                expected = outcome(Model(torch), target, call, choice)
            except Exception:
                continue
            try:
                rows = outcome(model := Model(keyrow), target, call, choice)
            except Exception as error:
                rows = model.rows.table.lookup(IDS, insert=False)
                if "keyrow" not in str(error) or not torch.equal(rows, untouched):
                    unclear[name] = str(error)
            else:
                if not torch.allclose(rows, expected, atol=1e-5, equal_nan=True):
                    unclear[name] = "another result"
            compared.append(name)
            break
    assert len(compared) > 100
    assert not unclear, str(unclear)
