"""All of PyTorch's private API that capture uses.

Every name is looked up when this module is imported, which is when the user attaches. A torch that
lacks one therefore fails here, before anything has been installed, and not in the middle of a step.
"""

from collections.abc import Callable
from operator import attrgetter
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import (
    DisableTorchFunction,
    DispatchKey,
    DispatchKeySet,
    _current_graph_task_id,
    _DisableAutocast,
    _DisableFuncTorch,
    _DisableTorchDispatch,
    _dispatch_has_kernel_for_dispatch_key,
    _dispatch_keyset_full_after,
    _dispatch_library,
    _ExcludeDispatchKeyGuard,
    _get_dispatch_mode,
    _get_tracing_state,
    _InferenceMode,
    _TorchDispatchModeKey,
)
from torch._C._dynamo import eval_frame
from torch._C._functorch import (
    TransformType,
    get_interpreter_stack,
    get_unwrapped,
    is_functorch_wrapped_tensor,
)
from torch.nn import Module

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Modules

CALL_SLOT = "_compiled_call_impl"
"""`Module.__call__` reads this attribute first, and calls it unless it is None."""
ENTRY_CODE = Module._wrapped_call_impl.__code__
CALL_CODE = Module._call_impl.__code__
"""Its frames have the locals `self`, `args` and `kwargs`."""
COMPILED_CHILD = "_orig_mod"
plain_call = attrgetter("_call_impl")

if CALL_SLOT not in ENTRY_CODE.co_names or CALL_SLOT not in vars(Module):
    raise AttributeError(f"Module.__call__ does not read `{CALL_SLOT}`")


def children(module: Module) -> Any:
    """By name. Unlike `named_children`, this costs nothing."""
    return module._modules


def is_compiled(module: Module) -> bool:
    return COMPILED_CHILD in module._modules or vars(module).get(CALL_SLOT) is not None


def original(module: Module) -> Module:
    """`module` less any wrapper from `torch.compile`."""
    return children(module)[COMPILED_CHILD] if COMPILED_CHILD in module._modules else module


def is_replica(module: Module) -> bool:
    return bool(vars(module).get("_is_replica"))


# Dynamo, without the seconds that importing it takes

_set_eval_frame = eval_frame.set_eval_frame
if hasattr(eval_frame, "skip_code"):  # torch 2.6
    _skip_code = eval_frame.skip_code
else:
    _set_strategy, _Action = eval_frame.set_code_exec_strategy, eval_frame._FrameAction
    _SKIP = eval_frame._FrameExecStrategy(_Action.SKIP, _Action.DEFAULT)

    def _skip_code(code: Any) -> None:
        _set_strategy(code, _SKIP)


def uncompiled(function: F) -> F:
    """Keep Dynamo from compiling `function`. What it calls needs `outside_dynamo`."""
    _skip_code(function.__code__)
    return function


@uncompiled
def outside_dynamo(work: Callable[..., T], *args: Any) -> T:
    previous = _set_eval_frame(None)
    try:
        return work(*args)
    finally:
        _set_eval_frame(previous)


def is_dynamo(frame: FrameType) -> bool:
    """Whether `frame` is of the wrapper through which compiled code is called."""
    is_wrapper = "__call__.<locals>" in frame.f_code.co_qualname
    return is_wrapper and frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"


def runs_cuda_graphs(frame: FrameType) -> bool:
    """Whether `frame` is Inductor's, warming up or recording a graph in its own memory pool."""
    return frame.f_globals.get("__name__") == "torch._inductor.cudagraph_trees"


def is_exporting(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.export._trace"


def is_compiling(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch._dynamo.convert_frame"


# Modes and transforms

_FAKE, _PROXY = _TorchDispatchModeKey.FAKE, _TorchDispatchModeKey.PROXY
_VMAP, _FUNCTIONALIZE = TransformType.Vmap, TransformType.Functionalize


def unobserved(work: Callable[..., T], *args: Any) -> T:
    """Hide our tensor operations from autograd, autocast, torch.func and modes.

    As a context manager in Python, this could be interrupted with the host's autograd left off.
    """
    with (
        _DisableFuncTorch(),
        _DisableTorchDispatch(),
        DisableTorchFunction(),
        _DisableAutocast(),
        _InferenceMode(True),
    ):
        return work(*args)


def in_backward() -> bool:
    """Gradient checkpointing runs layers again in the backward pass."""
    return bool(_current_graph_task_id() != -1)


def is_tracing() -> bool:
    """Whether the model is being run for its graph or its shapes, rather than for its values."""
    modes = _get_dispatch_mode(_FAKE) or _get_dispatch_mode(_PROXY)
    return bool(_get_tracing_state() or modes) or _under(_FUNCTIONALIZE)


def under_vmap() -> bool:
    return _under(_VMAP)


def _under(transform: Any) -> bool:
    return any(level.key() == transform for level in get_interpreter_stack() or ())


def unwrapped(tensor: Tensor) -> Tensor:
    """`torch.func.grad` wraps every argument of a model."""
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor


# The dispatcher

_KEY = "BackendSelect"
"""The last key before the device's own. The attention kernels have nothing of theirs on it."""
BELOW_WRAPPERS = _dispatch_keyset_full_after(DispatchKey.BackendSelect)
_WRAPPERS = DispatchKeySet(DispatchKey.BackendSelect)
_library: Any = _dispatch_library(
    "IMPL", "aten", ""
)  # One for good: torch leaks a little for each.
_register, unwrap_all = _library.impl, _library.reset


class Op:
    """One of ATen's kernels."""

    def __init__(self, name: str) -> None:
        op = attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
        self.name, self.redispatch = op.name(), op._handle.redispatch_boxed
        self.parameters = [argument.name for argument in op._schema.arguments]

    def is_wrapped(self) -> bool:
        return bool(_dispatch_has_kernel_for_dispatch_key(self.name, _KEY))

    def wrap(self, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is given the call's dispatch keys, and then its arguments."""
        _register(self.name, _KEY, wrapper, True)


CPU_FLASH = Op("_scaled_dot_product_flash_attention_for_cpu")
CUDA_FLASH = Op("_scaled_dot_product_flash_attention")
CUDA_EFFICIENT = Op("_scaled_dot_product_efficient_attention")
CUDNN = Op("_scaled_dot_product_cudnn_attention")
FAST_PATH = Op("_native_multi_head_attention")
MASKED_SOFTMAX, NESTED_SOFTMAX = Op("_masked_softmax"), Op("_nested_tensor_softmax_with_shape")
SOFTMAX, SOFTMAX_OUT = Op("_softmax"), Op("_softmax.out")
softmax = torch._softmax


def without_wrappers(work: Callable[..., T], *args: Any) -> T:
    with _ExcludeDispatchKeyGuard(_WRAPPERS):
        return work(*args)
