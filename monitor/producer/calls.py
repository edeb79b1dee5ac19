"""Finds where a model's outermost call begins and ends, with nothing stored on the model.

Hooks won't do. On a model they break pickling and turn off `nn.TransformerEncoder`'s fast path;
registered globally they make `torch.compile` warn and recompile. But `Module.__call__` first asks
for `_compiled_call_impl`, and a descriptor on the class can answer: with a wrapper for an
outermost call, and as if it were not there for every other.
"""

import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import torch
from msgspec import Struct
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from monitor.producer.attention import Attention

if TYPE_CHECKING:
    from monitor.producer.shortcut import Shortcut

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Read = Callable[[tuple[Any, ...], dict[str, Any], Any], Attention | None]

_SLOT = "_compiled_call_impl"
_DIRECT = "<phi-monitor>"
_GO_BETWEENS = ("__torch_function__", "_stand_in_for_sdpa")
"""What may come between a kernel and its caller: a mode such as a default device, or a shortcut."""
_ENTRY_CODE = Module._wrapped_call_impl.__code__
_CALL_CODE = Module._call_impl.__code__


class Call(NamedTuple):
    """A module that is running, and what it was given."""

    module: Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Heard(Struct):
    """One call of a kernel that may be attention."""

    read: Read
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    caller: str
    """The name of the Python function that made it."""

    def attention(self) -> Attention | None:
        return self.read(self.args, self.kwargs, self.result)


class Listener(Protocol):
    """One outermost call, while it runs."""

    shortcut: "Shortcut | None"
    """Makes the call, if it can be heard without the kernels' wrappers."""

    def hear(self, heard: Heard, /) -> None:
        """A kernel has just returned. Never raises."""

    def end(self, output: Any) -> None:
        """The call has returned. Never raises."""


class Watcher(Protocol):
    @property
    def listens(self) -> bool:
        """Whether any call may need the kernels' wrappers now."""

    def claims(self, module: Module) -> bool: ...

    def begin(self, call: Call) -> Listener | None:
        """A listener if this call is to be captured. Never raises."""

    def passed(self, module: Module) -> None:
        """A call that had no listener has returned. Never raises."""

    def stray(self) -> None:
        """An attention kernel ran outside every watched call. Never raises."""


class _Thread(threading.local):
    inside = False
    listener: Listener | None = None
    interruption: BaseException | None = None
    """A Ctrl-C or a signal handler's exit that came where it could not be raised."""


thread = _Thread()
watchers: list[Watcher] = []
"""The first to claim a module gets its calls."""


def uncompiled(function: F, *, callees: bool = True) -> F:
    """Keep Dynamo from compiling `function`, without the seconds that importing Dynamo takes."""
    action = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(
        action.SKIP, action.SKIP if callees else action.DEFAULT
    )
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def in_backward() -> bool:
    """Gradient checkpointing runs layers again in the backward pass."""
    return torch._C._current_graph_task_id() != -1


def unobserved(work: Callable[..., T], *args: Any) -> T:
    """Hide our tensor operations from autograd, autocast and modes such as checkpointing's.

    As a context manager in Python, this could be interrupted with the host's autograd left off.
    """
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch._C._InferenceMode(True),
    ):
        return work(*args)


def frames(innermost: FrameType | None = None) -> Iterator[FrameType]:
    """A Python stack, by default the caller's, innermost first."""
    frame: FrameType | None = innermost or sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_inside(frame: FrameType) -> bool:
    """Whether the thread of `frame` is in an outermost call."""
    return any(outer.f_code is _run.__code__ for outer in frames(frame))


def inner_frames() -> Iterator[FrameType]:
    """The frames from the kernel's caller up to the module that is running."""
    outer = itertools.dropwhile(lambda frame: frame.f_code is not overhear.__code__, frames())
    for frame in itertools.islice(outer, 2, None):
        if frame.f_code is _CALL_CODE and not isinstance(frame.f_locals["self"], torch.nn.Softmax):
            return
        yield frame


def running() -> Iterator[Call]:
    """The modules now running inside the outermost call, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _run.__code__:
        if frame.f_code is _CALL_CODE:
            names = frame.f_locals
            if not isinstance(names["self"], torch.nn.Softmax):
                yield Call(names["self"], names["args"], names["kwargs"])
        frame = frame.f_back


def overhear(
    kernel: Callable[..., Any], read: Read, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """For a wrapper: run its kernel, and show the call to this thread's listener."""
    listener, thread.listener = thread.listener, None  # One kernel may call another.
    try:
        result = kernel(*args, **kwargs)
        if listener:
            caller = sys._getframe(2)
            while caller.f_code.co_name in _GO_BETWEENS and caller.f_back:
                caller = caller.f_back
            listener.hear(Heard(read, args, kwargs, result, caller.f_code.co_name))
    finally:
        thread.listener = listener
    return result


def install() -> None:
    """Start looking at module calls. There is no way back, since that would recompile models."""
    if not isinstance(vars(Module)[_SLOT], _Slot):
        setattr(Module, _SLOT, _Slot())


class _Slot:
    @uncompiled
    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        if is_dynamo_compiling() or module is None:
            return None
        compiled = module.__dict__.get(_SLOT)
        # Dynamo's guards read this too, and must find what they found before.
        if thread.inside or not watchers or sys._getframe(1).f_code is not _ENTRY_CODE:
            return compiled
        for watcher in tuple(watchers):
            if watcher.claims(module) and not in_backward():
                return partial(_run, watcher, module, compiled or module._call_impl)
        return compiled

    def __set__(self, module: Module, compiled: Any) -> None:
        module.__dict__[_SLOT] = compiled

    def __delete__(self, module: Module) -> None:
        module.__dict__.pop(_SLOT, None)


class _Cycle:
    """An outermost call that is under way."""

    def __init__(self, watcher: Watcher, call: Call) -> None:
        self._watcher, self._module = watcher, call.module
        self.listener = watcher.begin(call)
        self.failed = False

    @uncompiled
    def returned(self, output: Any) -> None:
        if self.listener:
            with torch._C._DisableFuncTorch():  # Or torch.func.grad would wrap our tensors too.
                self.listener.end(output)
        else:
            self._watcher.passed(self._module)


class _DirectCycle(_Cycle):
    """A call of `model.forward(x)`, which bypasses `__call__` and shows only in its layers' calls.

    This lives among the locals of that `forward`, and so is dropped when it returns.
    """

    @uncompiled
    def returned(self, output: Any) -> None:
        """Only a layer has."""

    @uncompiled
    def __del__(self) -> None:
        try:
            if not self.failed:
                super().returned(None)
        except BaseException as error:  # Python would drop it, so the next call raises it.
            thread.interruption = error


@partial(uncompiled, callees=False)
def _run(watcher: Watcher, module: Module, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    if error := thread.interruption:
        thread.interruption = None
        raise error
    cycle = _begin(watcher, module, args, kwargs)
    if cycle.listener and cycle.listener.shortcut:
        call = partial(cycle.listener.shortcut.run, call)
    try:
        thread.inside, thread.listener = True, cycle.listener
        output = call(*args, **kwargs)
    except BaseException:
        cycle.failed = True
        raise
    finally:
        thread.inside, thread.listener = False, None
    cycle.returned(output)
    return output


@uncompiled
def _begin(watcher: Watcher, module: Module, args: tuple[Any, ...], kwargs: Any) -> _Cycle:
    for frame in reversed([frame for frame in frames() if frame.f_code.co_name == "forward"]):
        names, code = frame.f_locals, frame.f_code
        model = names.get("self")
        if isinstance(model, Module) and watcher.claims(model):
            if _DIRECT not in names:
                parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
                given = {name: names[name] for name in parameters if names.get(name) is not None}
                names[_DIRECT] = _DirectCycle(watcher, Call(model, (), given))
            cycle: _Cycle = names[_DIRECT]
            return cycle
    return _Cycle(watcher, Call(module, args, kwargs))
