"""Runs inside the program that `phi-monitor attach` joins, wherever its main thread happens to be.

It keeps to the standard library until the boot code has loaded this package, and never raises.
"""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

_BOOT = Path(__file__).parents[2] / "producer" / "boot" / "sitecustomize.py"
_ATTACH = "monitor.producer.attach"
_UNRESERVED_TOOLS = 3, 4

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def join(request: Path, reply: Path, uncompiled: _Decorator) -> None:
    """Attach with the settings in `request`, and put the error, or null, in `reply`.

    `uncompiled` keeps `torch.compile` out of a function.
    """

    def attempt(action: Callable[[], object]) -> None:
        try:
            action()
        except ImportError as error:
            answer(f"{error}; install phi-monitor in {sys.prefix}, and try again")
        except Exception as error:
            answer(str(error) or repr(error))

    def answer(error: str | None) -> None:
        with suppress(OSError):  # The command has stopped waiting.
            reply.with_suffix(".new").write_text(json.dumps(error))
            reply.with_suffix(".new").rename(reply)

    def attach() -> None:
        _attach(json.loads(request.read_text()))  # The file is gone if the command gave up.
        answer(None)

    attempt(lambda: _between_module_calls(lambda: attempt(attach), uncompiled))


def _between_module_calls(action: Callable[[], None], uncompiled: _Decorator) -> None:
    """Act now or, within a model's call, as that returns. Else its layers would pass for models."""
    torch: Any = sys.modules.get("torch")
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        raise RuntimeError("it has not imported torch; try again once its model is running")
    call: CodeType = torch.nn.Module.__call__.__code__
    outermost, frame = None, sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        outermost = frame if frame.f_code is call else outermost
    if outermost is None:
        action()
        return
    monitoring = vars(sys)["monitoring"]
    tool = next((one for one in _UNRESERVED_TOOLS if monitoring.get_tool(one) is None), None)
    if tool is None:
        raise RuntimeError("it is inside a model's call and sys.monitoring is taken; try again")
    thread_root = frame

    def returned(*_: object) -> None:
        calls, caller = 0, sys._getframe()
        while caller.f_back:
            caller = caller.f_back
            calls += caller.f_code is call
        if calls == 1 and caller is thread_root:
            monitoring.set_local_events(tool, call, 0)
            monitoring.free_tool_id(tool)
            action()

    monitoring.use_tool_id(tool, "phi-monitor")
    monitoring.register_callback(tool, monitoring.events.PY_RETURN, uncompiled(returned))
    monitoring.set_local_events(tool, call, monitoring.events.PY_RETURN)


def _attach(settings: dict[str, Any]) -> None:
    earlier = (getattr(type(one), "find_spec", None) for one in sys.meta_path)
    hidden = [getattr(method, "__globals__", {}).get("_hidden", {}) for method in earlier]
    for modules in (sys.modules, *hidden):
        if handles := getattr(modules.get(_ATTACH), "handles", None):
            raise RuntimeError(f"it is attached already, as {handles[0]!r}")
    spec = spec_from_file_location("phi_monitor_boot", _BOOT)
    if spec is None or spec.loader is None:
        raise RuntimeError(f"it cannot load {_BOOT}")
    spec.loader.exec_module(boot := module_from_spec(spec))
    with boot.our_package():
        handle = import_module(_ATTACH).attach(**settings)
        if handle.name is None:
            handle.close()
            raise RuntimeError(
                "it publishes nothing: see its own output, or if it is a rank other than 0, "
                "add --set ranks=all"
            )
    sys.meta_path.insert(0, boot.Finder())
