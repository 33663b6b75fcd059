"""Each private name of PyTorch that keyrow uses, so that a new PyTorch can break only this file."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, Self

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher as enable_python_dispatcher
from torch._library.fake_impl import allocate_size
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
from torch.compiler import is_exporting
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

pytree = _pytree

# Tensor subclasses.

no_torch_function: Any = torch._C._disabled_torch_function_impl
plain_tensors: Any = torch._C.DisableTorchFunctionSubclass
"""A context in which no subclass's `__torch_function__` runs."""
make_subclass: Any = Tensor._make_subclass
make_wrapper_subclass: Any = Tensor._make_wrapper_subclass

GRAD_ALIASES = ("_grad",)
HARMLESS_METHODS = ("_use_count", "_typed_storage")
UNSCALE = torch.ops.aten._amp_foreach_non_finite_check_and_unscale_
OPERATOR_MODULES = (
    *("torch._C._linalg", "torch._C._nn", "torch._C._special"),
    *("torch._ops.aten", "torch._tensor"),
)


def foreach(name: str, library: Any = torch.ops.aten) -> Any:
    return getattr(library, f"_foreach_{name}")


def in_place_form(op: Any) -> Any:
    return getattr(getattr(torch.ops.aten, f"{op.overloadpacket.__name__}_"), op._overloadname)


def version(tensor: Tensor) -> int:
    """Return a count that each write in place raises."""
    return 0 if tensor.is_inference() else tensor._version


def is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


# Autograd.

backward_pass = torch._C._current_graph_task_id
"""Return the number of the backward pass that this thread is in, or -1."""
fills_every_grad: Callable[[], bool] = torch.autograd._is_checkpoint_valid
"""Tell whether this backward pass is a `backward()` with no `inputs`."""
in_function_transform = torch._C._are_functorch_transforms_active
is_transformed = torch._C._functorch.is_functorch_wrapped_tensor


def direct_apply(function: Any) -> Callable[..., Any]:
    """Return `function.apply` without its Python part, which serves only `torch.func`."""
    return torch._C._FunctionBase.__dict__["apply"].__get__(None, function)  # type: ignore[no-any-return]


def after_backward(callback: Callable[[], object]) -> None:
    engine: Any = torch.autograd.Variable._execution_engine
    engine.queue_callback(callback)


def has_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def register_first_hook(tensor: Tensor, hook: Callable[[Any], Any]) -> None:
    """Register a gradient hook that runs before those that the tensor has."""
    tensor.register_hook(hook)
    hooks: Any = tensor._backward_hooks
    for key in list(hooks)[:-1]:
        hooks[key] = hooks.pop(key)  # The engine does not see `move_to_end`.


# Optimizers.


class FusableOptimizer(torch.optim.Optimizer):
    """With `fused`, a `GradScaler` leaves it to `step` to unscale, and to skip an overflow."""

    @property
    def _step_supports_amp_scaling(self) -> bool:
        return bool(self.defaults.get("fused"))

    def scaling(self) -> dict[str, Any]:
        """Return what the scaler has set for this step, or nothing."""
        own = vars(self)
        if own.get("found_inf") is None:
            return {}
        return {"grad_scale": own.get("grad_scale"), "found_inf": own["found_inf"]}


# Modules.


def children(module: torch.nn.Module) -> dict[str, Any]:
    """Return the dict of submodules itself, which is quick and takes any name."""
    return module._modules


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


class SelfManagedModule(torch.nn.Module):
    """A module that converts, saves and loads its own contents."""

    def _convert(self, fn: Callable[[Tensor], Tensor]) -> None:
        raise NotImplementedError

    def _save_entries(self, state_dict: dict[str, Any], prefix: str) -> None:
        raise NotImplementedError

    def _load_entries(self, entries: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Return the names that are missing, and those that are unexpected."""
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._convert(fn)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._save_entries(destination, prefix)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        mine = {n.removeprefix(prefix): t for n, t in state_dict.items() if n.startswith(prefix)}
        try:
            missing, unexpected = self._load_entries(mine)
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{prefix}{error}")
        else:
            missing_keys += [prefix + name for name in missing]
            unexpected_keys += [prefix + name for name in unexpected]


def unwrapped(model: Any) -> torch.nn.Module:
    """Return the model inside DistributedDataParallel and `torch.compile`."""
    while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.module if isinstance(model, DistributedDataParallel) else model._orig_mod
    return model  # type: ignore[no-any-return]


# Optimizers.


def is_watched(optimizer: torch.optim.Optimizer) -> bool:
    """Tell whether a profiler waits for the step, or any hook but keyrow's one global hook."""
    return bool(
        len(_global_optimizer_pre_hooks) > 1
        or _global_optimizer_post_hooks
        or optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or torch._C._autograd._profiler_enabled()
    )


# Several processes.


def in_ddp_forward() -> bool:
    return DistributedDataParallel._active_ddp_module is not None


def ignore_in_ddp(model: torch.nn.Module, names: Iterable[str]) -> None:
    ignored = [*names, *getattr(model, "_ddp_params_and_buffers_to_ignore", [])]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)


def timeout_of(group: Any) -> timedelta:
    timeout: timedelta = group._get_backend(group._device_types[0]).options._timeout
    return timeout


def ddp_options_of(strategy: Any) -> dict[str, Any]:
    """Return what Lightning's DDPStrategy would pass to DistributedDataParallel."""
    options: dict[str, Any] = strategy._ddp_kwargs
    return options


FORMAT_1_NAMES = (
    *("pathlib.PosixPath", "pathlib._local.PosixPath"),
    *("torch.Size", "torch.serialization._get_layout"),
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    *(
        f"torch.distributed.checkpoint.metadata.{name}"
        for name in (
            *("ChunkStorageMetadata", "Metadata", "MetadataIndex", "StorageMeta"),
            *("TensorProperties", "TensorStorageMetadata", "_MEM_FORMAT_ENCODING"),
        )
    ),
)
"""What the pickled index of a sharded checkpoint of release 0.1.0 names, beside dtypes."""


# Compilers.

NOT_EXPORTABLE = (
    "A keyrow table cannot be exported or traced, because a graph cannot hold its rows. "
    "To serve the model, export it with keyrow.serve.export. "
    "To speed the model up, use torch.compile."
)
SIZE_CHECKS = (torch._check, torch.ops.aten._assert_scalar.default)
_PROXY = torch._C._TorchDispatchModeKey.PROXY


def really_exporting() -> bool:
    """PyTorch 2.11's Dynamo takes `is_exporting()` for true, so have it run this as it is."""
    return is_exporting()


# What `assume_constant_result` does, without importing Dynamo.
really_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def refuse_recording() -> None:
    """Raise under export, `make_fx` and `jit.trace`, which would take a result for a constant."""
    if is_exporting() or torch._C._get_dispatch_mode(_PROXY) or torch._C._is_tracing():
        raise RuntimeError(NOT_EXPORTABLE)


def any_size_may_be_one() -> AbstractContextManager[Any]:
    """Keep a trace from assuming that each free size is 2 or more."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined, no-any-return]


def unknown_size() -> torch.SymInt:
    """In an operator's fake form, return a size that only its data tells."""
    size: torch.SymInt = allocate_size(torch.library.get_ctx()._shape_env)
    return size


def no_recompile_limit() -> AbstractContextManager[Any]:
    limit = 1 << 20
    config: Any = torch._dynamo.config
    return config.patch(recompile_limit=limit, accumulated_recompile_limit=limit)  # type: ignore[no-any-return]


def compile_with_inductor(
    module: torch.fx.GraphModule, inputs: Sequence[Any], mode: str | None, options: dict[str, Any]
) -> Callable[..., Any]:
    # Importing Inductor takes longer than compiling a kernel does.
    from torch._inductor import list_mode_options
    from torch._inductor.compile_fx import compile_fx

    patches = {**(list_mode_options(mode) if mode else {}), **options}
    return compile_fx(module, inputs, config_patches=patches)  # type: ignore[return-value]
