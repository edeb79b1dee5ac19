"""Has another Python process run `inside.join`, through `sys.remote_exec`."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from monitor.cli.joining import inside
from monitor.config import Settings
from monitor.config.loading import describe
from monitor.errors import MonitorError
from monitor.transport.zmq.discovery import runtime_folder

_INSTEAD = "Start the program with `phi-monitor run -- COMMAND` instead"
_NEEDED = 3, 14
_PATIENCE = 10.0  # seconds
_TICK = 0.05

_VERSION = "import sys; print(*sys.version_info[:2])"
_SEND = """
import sys
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except Exception as error:
    causes = []
    while error:
        causes.append(error)
        error = error.__cause__ or error.__context__
    denied = any(isinstance(cause, PermissionError) for cause in causes)
    print("denied" if denied else causes[0])
"""
# Not `runpy.run_path`, which changes `sys.argv` while it runs. Dynamo is turned off first: within
# a compiled model it takes any function that is called for one to compile.
_SCRIPT = """\
import sys

def main(uncompiled):
    from pathlib import Path

    names = {{"__name__": "phi_monitor_inside", "__file__": {source!a}}}
    exec(compile(Path({source!a}).read_bytes(), {source!a}, "exec"), names)
    names["join"](Path({request!a}), Path({reply!a}), uncompiled)

uncompiled = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
uncompiled(main)(uncompiled)
"""


class RunningProgram:
    """A process that has been checked to be this user's, and to run Python 3.14 or later."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self._process = psutil.Process(pid)
            if set(self._process.uids()) != {os.getuid()}:
                raise self._refusal("it belongs to another user, as whom this must be run")
            self._python = Path(self._process.exe())
        except psutil.NoSuchProcess:
            raise MonitorError(f"there is no process {pid}") from None
        except psutil.AccessDenied:
            raise self._denied() from None
        # Its interpreter is about to be run, so a program of any other kind must not get that far.
        if not re.fullmatch(r"python[\d.]*t?", self._python.name, re.IGNORECASE):
            raise self._refusal(f"it runs {self._python.name or 'no file'}, and not Python")
        version = tuple(map(int, self._run_python(_VERSION).split()))
        if version < _NEEDED:
            found, needed = (".".join(map(str, each)) for each in (version, _NEEDED))
            raise self._refusal(f"it runs Python {found}, and `attach` needs {needed} or later")

    def join(self, settings: Settings, tell: Callable[[str], None]) -> None:
        """Return once the program has attached with these settings."""
        runtime = runtime_folder(settings)
        values = describe(settings) | {"runtime_dir": str(runtime)}
        values = {key: value for key, value in values.items() if not key.startswith("mqtt.")}
        descriptor, name = tempfile.mkstemp(".py", "attach-", runtime)
        os.close(descriptor)
        script, pending = Path(name), False
        try:
            with tempfile.TemporaryDirectory(prefix="attach-", dir=runtime) as folder:
                request, reply = Path(folder, "request"), Path(folder, "reply")
                request.write_text(json.dumps(values))
                paths = {"source": inside.__file__, "request": str(request), "reply": str(reply)}
                script.write_text(_SCRIPT.format(**paths))
                if failure := self._run_python(_SEND, str(self.pid), name):
                    raise self._denied() if failure == "denied" else self._refusal(failure)
                pending = True
                error = self._await(reply, tell)
                pending = False
        finally:
            if pending and self._alive():
                script.write_text("")  # It may yet be run, and a missing one prints a traceback.
            else:
                script.unlink()
        if error:
            raise MonitorError(f"cannot attach to process {self.pid}, which runs on: {error}")

    def _await(self, reply: Path, tell: Callable[[str], None]) -> str | None:
        overdue = time.monotonic() + _PATIENCE
        while not reply.exists():
            if not self._alive():
                raise MonitorError(f"process {self.pid} ended before it could be joined")
            if time.monotonic() > overdue:
                overdue = float("inf")
                tell(
                    f"waiting for the main thread of process {self.pid} to run Python, outside "
                    "a call of its model; Ctrl-C gives up"
                )
            time.sleep(_TICK)
        error: str | None = json.loads(reply.read_text())
        return error

    def _alive(self) -> bool:
        try:
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def _run_python(self, code: str, *args: str) -> str:
        """In the program's own interpreter, since `remote_exec` needs one version at both ends."""
        command = [str(self._python), "-I", "-S", "-c", code, *args]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        except OSError as error:
            raise self._refusal(f"{self._python} cannot be run: {error.strerror}") from None
        except subprocess.CalledProcessError as error:
            raise self._refusal(f"{self._python} failed: {error.stderr.strip()[-200:]}") from None
        return done.stdout.strip()

    def _denied(self) -> MonitorError:
        return self._refusal(
            "permission is denied. On Linux this takes the right to trace it: "
            "kernel.yama.ptrace_scope = 0, or CAP_SYS_PTRACE"
        )

    def _refusal(self, cause: str) -> MonitorError:
        return MonitorError(f"cannot attach to process {self.pid}: {cause.rstrip('.')}. {_INSTEAD}")
