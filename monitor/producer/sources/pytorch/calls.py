"""Finds where a model's outermost call begins and ends, with nothing stored on the model.

Hooks won't do. On a model they break pickling and turn off `nn.TransformerEncoder`'s fast path;
registered globally they make `torch.compile` warn and recompile. But `Module.__call__` first reads
one attribute, and a descriptor on the class can answer: with a wrapper for an outermost call, and
as if it were not there for every other.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Container, Iterator
from functools import cached_property, lru_cache, partial
from types import CodeType, FrameType
from typing import Any, Protocol

from msgspec import Struct
from torch.compiler import is_dynamo_compiling
from torch.nn import Embedding, Module

from monitor.producer.callstack import frames
from monitor.producer.sources.pytorch import private
from monitor.producer.sources.pytorch.attention import Attention
from monitor.producer.sources.pytorch.private import (
    CALL_CODE,
    CALL_SLOT,
    ENTRY_CODE,
    outside_dynamo,
    uncompiled,
)

Reader = Callable[[tuple[Any, ...], dict[str, Any], Any], Attention | None]


class ModuleCall:
    """A module that is running, and what it was given."""

    def __init__(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Those that are not None, by name. One that `forward` does not name has its index."""
        kind: Any = type(private.original(self.module))
        names = _parameters(kind) if self.args else ()
        given = {names[at] if at < len(names) else str(at): arg for at, arg in enumerate(self.args)}
        return {name: arg for name, arg in (given | self.kwargs).items() if arg is not None}


class KernelCall(Struct):
    """One call of a kernel that may be attention."""

    read: Reader
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    caller: CodeType

    def attention(self) -> Attention | None:
        return self.read(self.args, self.kwargs, self.result)


class Listener(Protocol):
    """A call that is being captured."""

    noted: frozenset[int]
    """The ids of the modules whose calls go into `entered`."""
    entered: list[Module]
    embedded: list[Any]
    """In place of each such call of an `nn.Embedding`, what it was given."""

    def kernel_returned(self, call: KernelCall, /) -> None:
        """Never raises."""


class CallWatcher(Protocol):
    """None of these may raise."""

    @property
    def needs_wrappers(self) -> bool: ...

    def claims(self, module: Module) -> bool: ...

    def begin(self, call: ModuleCall) -> tuple[Listener | None, Callable[[Any], None]]:
        """A listener if the call is to be captured, and what to call with its output."""

    def stray_kernel(self) -> None:
        """An attention kernel ran outside every watched call."""


class _ThreadState(threading.local):
    noted: Container[int] | None = None
    """None outside an outermost call."""
    listener: Listener | None = None


thread = _ThreadState()
watchers: list[CallWatcher] = []
"""The first to claim a module gets its calls."""


def is_inside(frame: FrameType) -> bool:
    """Whether the thread of `frame` is in an outermost call."""
    return any(outer.f_code is _run.__code__ for outer in frames(frame))


def running() -> Iterator[ModuleCall]:
    """The modules now running inside the outermost call, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _run.__code__:
        if frame.f_code is CALL_CODE and not _is_softmax((own := frame.f_locals)["self"]):
            yield ModuleCall(own["self"], own["args"], own["kwargs"])
        frame = frame.f_back


def inner_frames() -> Iterator[FrameType]:
    """The frames from the kernel's wrapper up to the innermost module that is running."""
    reached = False
    for frame in frames():
        code = frame.f_code
        if code is _run.__code__ or (code is CALL_CODE and not _is_softmax(frame.f_locals["self"])):
            return
        if reached:
            yield frame
        reached |= code is observe.__code__


def enclosing_methods() -> Iterator[ModuleCall]:
    """The running methods of modules, outermost first, such as a `training_step`."""
    for frame in reversed([frame for frame in frames() if _is_module_method(frame.f_code)]):
        own, code = frame.f_locals, frame.f_code
        if isinstance(module := own.get("self"), Module):
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            yield ModuleCall(module, (), {name: own.get(name) for name in names})


@uncompiled
def observe(kernel: Any, read: Reader, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a wrapper: run its kernel, and show the call to this thread's listener."""
    listener, thread.listener = thread.listener, None  # One kernel may call another.
    try:
        result = kernel(*args, **kwargs)
        if listener:
            listener.kernel_returned(
                KernelCall(read, args, kwargs, result, sys._getframe(2).f_code)
            )
    finally:
        thread.listener = listener
    return result


def install() -> None:
    """Start looking at module calls. There is no way back, since that would recompile models."""
    if not isinstance(vars(Module)[CALL_SLOT], _CallSlot):
        setattr(Module, CALL_SLOT, _CallSlot())


uncompiled(is_dynamo_compiling)  # Dynamo would take its first call for a frame to compile.


class _CallSlot:
    @uncompiled
    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        if is_dynamo_compiling() or module is None:
            return None
        compiled, noted = module.__dict__.get(CALL_SLOT), thread.noted
        if noted is not None and id(module) not in noted:
            return compiled
        # Dynamo's guards read this too, and must find what they found before.
        if not watchers or sys._getframe(1).f_code is not ENTRY_CODE:
            return compiled
        if noted is None:
            return outside_dynamo(_wrap, module, compiled)
        if (listener := thread.listener) and isinstance(module, Embedding):
            listener.embedded += sys._getframe(1).f_locals["args"][:1]
        elif listener:
            listener.entered.append(module)
        return compiled

    def __set__(self, module: Module, compiled: Any) -> None:
        module.__dict__[CALL_SLOT] = compiled

    def __delete__(self, module: Module) -> None:
        module.__dict__.pop(CALL_SLOT, None)


def _wrap(module: Module, compiled: Any) -> Any:
    for watcher in tuple(watchers):
        if watcher.claims(module) and not private.in_backward():
            return partial(_run, watcher, module, compiled or private.plain_call(module))
    return compiled


@uncompiled
def _run(watcher: CallWatcher, module: Module, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    listener, end = outside_dynamo(watcher.begin, outside_dynamo(ModuleCall, module, args, kwargs))
    try:
        thread.noted, thread.listener = listener.noted if listener else (), listener
        output = call(*args, **kwargs)
    finally:
        thread.noted = thread.listener = None
    outside_dynamo(end, output)
    return output


def _is_softmax(module: Module) -> bool:
    """Such a module is a step of the attention that calls it."""
    return type(module).__name__.endswith("Softmax")


@lru_cache(1024)
def _parameters(kind: type[Module]) -> list[str]:
    """The names of the positional parameters of `forward`."""
    forward = inspect.getattr_static(kind, "forward")
    if not inspect.isfunction(forward):  # TorchScript
        return []
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    return [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]


@lru_cache(4096)
def _is_module_method(code: CodeType) -> bool:
    """Told without a look at the frame's locals, which would keep them alive."""
    owner = code.co_qualname.rpartition(".")[0]
    if code.co_varnames[:1] != ("self",) or owner == "Module":
        return False
    kinds = [Module]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return any(kind.__qualname__ == owner for kind in kinds)
