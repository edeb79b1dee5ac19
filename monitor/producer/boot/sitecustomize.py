"""Attaches the monitor to a program that `phi-monitor run` started, when it builds a first module.

Waiting until then leaves launchers and data workers alone, though they import torch too. This
file runs in whatever Python the program uses, so it keeps to the standard library of 3.7.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).parent
PACKAGE = HERE.parent.parent

# Our modules, kept out of sys.modules, since the program may have a `monitor` of its own.
_hidden: dict[str, ModuleType] = {}


def report(stage: str) -> None:
    """Tell the launcher how far this got, so that it can explain a run with no readings."""
    with contextlib.suppress(KeyError, OSError):  # The launcher has stopped watching.
        file = os.open(os.environ["PHI_LAUNCHER_FILE"], os.O_WRONLY | os.O_APPEND)
        with open(file, "w") as stages:  # noqa: PTH123
            stages.write(stage + "\n")


class Finder:
    """Sees `torch` being imported, and gives our `monitor` back to a program that asks for it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ("torch", "monitor"):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        loader: Any = spec.loader
        if name == "torch" and spec.origin:
            loader.exec_module = functools.partial(load_torch, loader.exec_module)
        elif is_ours(spec):
            report("monitor")
            if _hidden:
                loader.exec_module = lambda _: sys.modules.update(_hidden)
        return spec


def is_ours(spec: ModuleSpec | None) -> bool:
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == PACKAGE.resolve())


def load_torch(exec_module: Any, torch: ModuleType) -> None:
    exec_module(torch)
    if hasattr(torch, "nn"):  # Not a stand-in, as test suites and documentation builds use.
        attach_on_first_module(torch.nn.Module)


def attach_on_first_module(base: Any) -> None:
    report("torch")
    waiting = {name: getattr(base, name) for name in ("__init__", "__setstate__")}
    hooks: dict[str, Any] = {}

    def hook(original: Any) -> Any:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> None:
            if waiting:
                while waiting:
                    name, plain = waiting.popitem()
                    if getattr(base, name) is hooks[name]:  # Dynamo may have wrapped it since.
                        setattr(base, name, plain)
                attach()
            original(*args, **kwargs)

        return method

    for name, original in waiting.items():
        hooks[name] = hook(original)
        setattr(base, name, hooks[name])


def attach() -> None:
    report("monitor")
    try:
        with our_package():
            if not (module := import_module("monitor.producer.attach")).handles:
                module.attach()  # The program has not attached by itself.
    except Exception as error:
        advice = f"install phi-monitor, which needs Python 3.11 or later, in {sys.prefix}"
        print(f"phi-monitor: the program runs unwatched: {error}; {advice}", file=sys.stderr)


@contextlib.contextmanager
def our_package() -> Any:
    """Within this, `monitor` is the package that holds this file, installed here or not."""
    if is_ours(getattr(sys.modules.get("monitor"), "__spec__", None)):
        yield
        return
    theirs = take_modules()
    try:
        load(PathFinder.find_spec("monitor", [str(PACKAGE.parent)]))
        yield
    finally:
        _hidden.update(take_modules())
        sys.modules.update(theirs)


def take_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "monitor"]
    return {name: sys.modules.pop(name) for name in names}


def load(spec: ModuleSpec | None) -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def main() -> None:
    report("python")
    sys.path[:] = [entry for entry in sys.path if Path(entry) != HERE]
    sys.meta_path.insert(0, Finder())
    if "torch" in sys.modules:  # A .pth file got there first.
        attach_on_first_module(sys.modules["torch"].nn.Module)
    load(PathFinder.find_spec("sitecustomize"))  # The one that this file shadows.


if __name__ == "sitecustomize":
    main()
