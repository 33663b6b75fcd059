"""Stock tools, run on a keyrow model and on its dense twin.

Each gives the twin's result, or an error that names keyrow and leaves the rows as they were.
"""

import copy
import io
import warnings
from functools import partial

import accelerate
import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from lightning.pytorch.callbacks import WeightAveraging
from torch import func, nn
from torch.distributed.checkpoint import state_dict as dcp_state
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import utils
from torch.nn.utils import parametrizations, parametrize, prune
from torch.optim import swa_utils
from torch.utils.data import DataLoader

import keyrow
from helpers import assert_close
from twin_model import IDS, ROWS, Model, rows_of, weight, with_gradient


def step(model, steps=1, optimizer=None):
    optimizer = optimizer or model.configure_optimizers()
    for _ in range(steps):
        if weight(model).grad is None:
            model().backward()
        optimizer.step()
        optimizer.zero_grad()
    return optimizer


def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def clipped(clip, model):
    result = clip(list(with_gradient(model).parameters()))
    step(model)
    return result


def penalized(penalty, model):
    (model() + sum(map(penalty, model.parameters()))).backward()
    step(model)


def averaged(kind, model, **options):
    average = (kind if model.ours else swa_utils.AveragedModel)(model, **options)
    for _ in range(3):
        average.update_parameters(model)
        step(model)
    return average.module.rows(IDS)


def averaged_by_hand(model):
    average = copy.deepcopy(model)
    for mine, theirs in zip(
        *(m.state_dict().values() for m in (average, model.other())), strict=True
    ):
        mine.data.lerp_(theirs, 0.5) if mine.is_floating_point() else mine.copy_(theirs)
    return average()


def soup(model):
    first, second = model.state_dict(), model.other().state_dict()
    model.load_state_dict(
        {k: (v + second[k]) / 2 if v.is_floating_point() else v for k, v in first.items()}
    )


def edited_and_loaded(model):
    state, other = model.state_dict(), model.other()
    state["rows.values" if model.ours else "rows.weight"][3:].mul_(2)
    other.load_state_dict(state)
    model.load_state_dict(state)
    return other()


def loaded_in_place(model):
    with warnings.catch_warnings(action="ignore"):
        dcp.save(model.other().state_dict(), checkpoint_id="dcp", no_dist=True)
        try:
            dcp.load(model.state_dict(), checkpoint_id="dcp", no_dist=True)
        except dcp.CheckpointException as error:
            raise error.failures[0][0] from None


def gradient_replaced(model):
    grad = weight(with_gradient(model)).grad
    grad.data = grad.data * 0.25
    step(model, optimizer=(keyrow if model.ours else torch).optim.SGD(model.parameters(), lr=1))


def anomalies(model):
    with torch.autograd.set_detect_anomaly(True):
        step(model)
        with pytest.raises(RuntimeError, match="nan"):
            model.rows(IDS).backward(torch.full((ROWS, 8), torch.nan))


def finite(model):
    grad = weight(with_gradient(model)).grad
    tests = (torch.isfinite, torch.isnan, torch.isinf)
    return [test(g).sum() for g in (grad, grad * torch.inf) for test in tests]


def on_meta(model):
    with torch.device("meta"):
        empty = nn.ModuleDict({"rows": type(model.rows)(*([] if model.ours else [ROWS]), 8)})
    empty.to_empty(device="cpu")["rows"].load_state_dict(model.rows.state_dict())
    return empty["rows"](IDS)


def tied(model):
    other = model.other()
    other.rows.weight = weight(model)
    both = nn.ModuleList([model, other])
    (model() + other()).backward()
    (keyrow if model.ours else torch).optim.SGD(both.parameters(), lr=1).step()
    return other(), len(list(both.parameters())), copy.deepcopy(both)[1]()


def called_with_other(model):
    other = model.other()
    loss = func.functional_call(model, dict(other.named_parameters()), ())
    loss.backward()
    detached = {name: p.detach() for name, p in other.named_parameters()}
    return loss, weight(other).grad.norm(), func.functional_call(model, detached, ())


def fitted(model, **options):
    def fit(module, epochs, **arguments):
        quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(max_epochs=epochs, **quiet, **options)
        trainer.fit(module, DataLoader([IDS, IDS], batch_size=None), **arguments)
        trainer.save_checkpoint("last.ckpt")

    with warnings.catch_warnings(action="ignore"):
        fit(model.other(), 1)
        fit(model, 2, ckpt_path="last.ckpt")


def accelerated(model):
    for each in (model.other(), model):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        prepared, optimizer = accelerator.prepare(each, each.configure_optimizers())
        if each is model:
            accelerator.load_state("state")
        for _ in range(4):
            with accelerator.accumulate(prepared):
                accelerator.backward(prepared())
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(prepared.parameters(), 0.01)
                optimizer.step()
                optimizer.zero_grad()
        accelerator.save_state("state")


def skipping_init(model):
    empty = utils.skip_init(type(model.rows), *([] if model.ours else [ROWS]), 8)
    empty.load_state_dict(model.rows.state_dict())
    return empty(IDS)


def from_pretrained(model):
    class Wrapper(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.rows = type(model.rows)(*([] if model.ours else [ROWS]), 8)
            self.post_init()

    first = Wrapper(transformers.PretrainedConfig())
    first.rows = model.rows
    first.save_pretrained("pretrained")
    return Wrapper.from_pretrained("pretrained", local_files_only=True).rows(IDS)


def transformed(transform):
    """Transform the loss as a function of all parameters."""

    return quietly(
        lambda m: transform(lambda p: func.functional_call(m, p, ()), dict(m.named_parameters()))
    )


def transformed_head(model):
    def loss(parameters, row):
        return func.functional_call(model.head, parameters, row).sin().sum()

    rows = model.rows(IDS).detach()
    return func.vmap(func.grad(loss), (None, 0))(dict(model.head.named_parameters()), rows)


def quietly(tool):
    def run(model):
        with warnings.catch_warnings(action="ignore"):
            return tool(model)

    return run


def initialized(init, *arguments):
    return lambda model: init(weight(model), *arguments) is weight(model)


def traced(tracer):
    return quietly(lambda model: tracer(model, IDS[:5])(IDS[5:10]))


def stepped_by(kind, model):
    kind(model.parameters(), lr=0.1).step(lambda: with_gradient(model)().detach())


EMA = swa_utils.get_ema_multi_avg_fn(0.7)
WORKS = {
    "printing": lambda m: bool(f"{m} {weight(m)} {weight(m).data!r} {m.state_dict()}"),
    "asking": lambda m: [(p.device.type == "cpu", p.requires_grad) for p in m.parameters()],
    "counting": lambda m: sum(p.numel() * p.element_size() for p in m.parameters()) > 0,
    "norm": lambda m: [weight(m).norm(), weight(m).data.norm(1), torch.norm(weight(m), torch.inf)],
    "get_total_norm": lambda m: [
        utils.get_total_norm(m.parameters(), foreach=foreach) for foreach in (None, True)
    ],
    "clip_grad_norm_": partial(clipped, lambda ps: utils.clip_grad_norm_(ps, 0.01)),
    "clip_grad_value_": partial(clipped, lambda ps: utils.clip_grad_value_(ps, 0.001)),
    "clip_grads_with_norm_": partial(
        clipped, lambda ps: utils.clip_grads_with_norm_(ps, 0.1, torch.tensor(9.0))
    ),
    "constant_": initialized(nn.init.constant_, 0.25),
    "zeros_": initialized(nn.init.zeros_),
    "ones_": initialized(nn.init.ones_),
    "grad.data": gradient_replaced,
    "isfinite": finite,
    "detect_anomaly": anomalies,
    "meta": on_meta,
    "skip_init": skipping_init,
    "memory_format": lambda m: utils.convert_conv2d_weight_memory_format(m, torch.channels_last)(),
    "replace_all_batch_norm_modules_": lambda m: func.replace_all_batch_norm_modules_(m)(),
    "transforms after the lookup": transformed_head,
    "tying": tied,
    "functional_call": called_with_other,
    "deepcopy": lambda m: copy.deepcopy(m)(),
    "torch.save": lambda m: torch.load(saved(m), weights_only=False)(),
    "state_dict": lambda m: m.load_state_dict(torch.load(saved(m.other().state_dict()))) and None,
    "assign": lambda m: m.load_state_dict(m.other().state_dict(), assign=True) and None,
    "editing": edited_and_loaded,
    "soup": soup,
    "keyrow.optim.AveragedModel": partial(averaged, keyrow.optim.AveragedModel),
    "EMA": partial(averaged, keyrow.optim.AveragedModel, multi_avg_fn=EMA, use_buffers=True),
    "compiled reads": lambda m: torch.compile(
        lambda: m().to(weight(m).device, weight(m).dtype), backend="eager", fullgraph=True
    )(),
    "Lightning": partial(fitted, gradient_clip_val=0.01, accumulate_grad_batches=2),
    "Accelerate": accelerated,
}
# Each of these has a word of its error, which tells of keyrow's way.
REFUSED = {
    "parameters_to_vector": ("dense", lambda m: utils.parameters_to_vector(m.parameters())),
    "vector_to_parameters": (
        "module.table",
        lambda m: utils.vector_to_parameters(torch.ones(2000), m.parameters()),
    ),
    "weight_norm": ("dense", lambda m: parametrizations.weight_norm(m.rows)),
    "spectral_norm": ("dense", lambda m: parametrizations.spectral_norm(m.rows)),
    # This one takes the parameter off the module before it looks at it, so it gets a copy.
    "old weight_norm": ("dense", quietly(lambda m: utils.weight_norm(copy.deepcopy(m.rows)))),
    "old spectral_norm": ("dense", lambda m: utils.spectral_norm(m.rows)),
    "orthogonal": ("dense", lambda m: parametrizations.orthogonal(m.rows)),
    "parametrize": (
        "dense",
        lambda m: parametrize.register_parametrization(m.rows, "weight", nn.Tanh()),
    ),
    "prune": ("dense", lambda m: prune.l1_unstructured(m.rows, "weight", 0.5)),
    "random prune": ("dense", lambda m: prune.random_unstructured(m.rows, "weight", 0.5)),
    "kaiming_uniform_": ("module.table", initialized(nn.init.kaiming_uniform_)),
    "xavier_normal_": ("normal_, uniform_", initialized(nn.init.xavier_normal_)),
    "trunc_normal_": ("normal_, uniform_", initialized(nn.init.trunc_normal_)),
    "copy_": ("from_pretrained", lambda m: weight(m).data.copy_(torch.ones(ROWS, 8))),
    "Parameter": (
        "from_pretrained",
        lambda m: setattr(m.rows, "weight", nn.Parameter(torch.ones(ROWS, 8))),
    ),
    "data": ("from_pretrained", lambda m: setattr(weight(m), "data", torch.ones(ROWS, 8))),
    "numpy": ("module.table", lambda m: weight(m).detach().cpu().numpy()),
    "linear": ("module.table", lambda m: nn.functional.linear(torch.ones(8), weight(m))),
    "L2 penalty": ("weight_decay", partial(penalized, lambda p: p.square().sum())),
    "norm penalty": ("weight_decay", partial(penalized, torch.norm)),
    "plain gradient": (
        "zero_grad",
        lambda m: setattr(weight(m), "grad", torch.ones_like(weight(m))),
    ),
    "swa_utils.AveragedModel": (
        "keyrow.optim.AveragedModel",
        lambda m: swa_utils.AveragedModel(m).update_parameters(m),
    ),
    "WeightAveraging": (
        "keyrow.optim.AveragedModel",
        partial(fitted, callbacks=[WeightAveraging()]),
    ),
    "state dict walk": ("keyrow.optim.AveragedModel", averaged_by_hand),
    "dcp.load": ("keyrow.distributed.load", loaded_in_place),
    "get_model_state_dict": ("keyrow.distributed.load", dcp_state.get_model_state_dict),
    "get_optimizer_state_dict": (
        "keyrow.distributed.load",
        lambda m: dcp_state.get_optimizer_state_dict(m, m.configure_optimizers()),
    ),
    "Hugging Face": ("load_state_dict", from_pretrained),
    "func.vjp": ("keyrow", transformed(func.vjp)),
    "func.jvp": ("keyrow", transformed(lambda f, p: func.jvp(f, (p,), (p,)))),
    "func.linearize": ("keyrow", transformed(func.linearize)),
    "func.vmap": ("Look the IDs up first", lambda m: func.vmap(m)(IDS.view(2, -1))),
    "stack_module_state": ("dense", lambda m: func.stack_module_state([m, m.other()])),
    "functional_call on a state dict": (
        "named_parameters",
        lambda m: func.functional_call(m, m.other().state_dict(), ()),
    ),
    "dense functional_call": (
        "functional_call",
        lambda m: func.functional_call(m, {n: torch.ones_like(p) for n, p in m.named_parameters()}),
    ),
    "export": (
        "keyrow.serve.export",
        traced(lambda m, ids: torch.export.export(m, (ids,)).module()),
    ),
    "strict export": (
        "keyrow.serve.export",
        traced(lambda m, ids: torch.export.export(m, (ids,), strict=True).module()),
    ),
    "ONNX": ("keyrow.serve.export", quietly(lambda m: torch.onnx.export(m, (IDS,), verbose=False))),
    "make_fx": ("keyrow.serve.export", traced(lambda m, ids: make_fx(m)(ids))),
    "symbolic_trace": (
        "keyrow.serve.export",
        traced(lambda m, _: torch.fx.symbolic_trace(nn.Sequential(m.rows))),
    ),
    "jit.trace": (
        "keyrow.serve.export",
        traced(lambda m, ids: torch.jit.trace(nn.Sequential(m.rows), ids)),
    ),
    "jit.script": (
        "keyrow.serve.export",
        traced(lambda m, _: torch.jit.script(nn.Sequential(m.rows))),
    ),
}
for _name in ("grad", "grad_and_value", "jacrev", "jacfwd", "hessian", "functionalize"):
    REFUSED[f"func.{_name}"] = ("keyrow", transformed(lambda f, p, n=_name: getattr(func, n)(f)(p)))
for _name in torch.optim.__all__:
    # The others cannot train the twin either.
    if _name[0].isupper() and _name not in ("Optimizer", "Muon", "SparseAdam"):
        REFUSED[_name] = ("keyrow.optim", partial(stepped_by, getattr(torch.optim, _name)))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WORKS)
def test_a_tool_gives_the_twins_result(name):
    ours, theirs = Model(keyrow), Model(torch)
    assert_close(WORKS[name](ours), WORKS[name](theirs))
    assert_close(rows_of(ours), rows_of(theirs))
    assert_close(ours.head.weight, theirs.head.weight)


@pytest.mark.parametrize("name", REFUSED)
def test_a_tool_is_refused_and_loses_nothing(name):
    word, tool = REFUSED[name]
    if name.startswith("jit") and not hasattr(torch.jit, name.removeprefix("jit.")):
        pytest.skip("this PyTorch lacks it")
    tool(Model(torch))
    model = Model(keyrow)
    with pytest.raises(Exception, match=rf"(?s)(?=.*keyrow).*{word}"):
        tool(model)
    assert torch.equal(rows_of(model), rows_of(Model(torch)))
