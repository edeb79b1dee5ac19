"""The monitor that `attach(model, record=...)` starts for itself."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from monitor.config import to_environment
from monitor.errors import RecordingError
from monitor.producer.channel import Channel
from monitor.transport.zmq.discovery import LAUNCHER_FILE_VARIABLE, LAUNCHER_VARIABLE

_PACKAGES = Path(__file__).parent.parent.parent
_EXIT_SECONDS = 30.0
_NOT_FOR_LOGGERS = ("cycle", "time", "dropped", "skipped", "invalid", "empty")


class MonitorProcess:
    """`phi-monitor watch --record`, which ends by itself when the run does."""

    def __init__(self, channel: Channel, flags: list[str]) -> None:
        """Returns once it is listening, so that the first cycle is recorded."""
        assert channel.sender
        ours = (LAUNCHER_VARIABLE, LAUNCHER_FILE_VARIABLE)
        variables = {name: value for name, value in os.environ.items() if name not in ours}
        joins, self._newest, self._complaint = channel.sender.joins, b"{}", ""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "monitor", "watch", *flags, "--", channel.sender.run],
            env={**variables, **to_environment(channel.settings), "PYTHONPATH": _search_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C, which a notebook survives, is not meant for it.
        )
        self._listening = False
        self._reader = threading.Thread(target=self._read, name="phi-monitor reader", daemon=True)
        self._reader.start()
        while channel.sender.joins == joins and self._reader.is_alive():
            self._reader.join(0.01)
        if channel.sender.joins == joins:
            self.close()
            cause = self._complaint.removeprefix("Error: ")
            raise RecordingError(re.sub(r"--(force|resume)\b", r"\1=True", cause))
        self._listening = True

    @property
    def latest(self) -> dict[str, Any]:
        reading = json.loads(self._newest)
        return {
            name: value
            for name, value in (reading | reading.get("scalars", {})).items()
            if type(value) in (int, float) and name not in _NOT_FOR_LOGGERS
        }

    def close(self) -> None:
        """Wait until the recording is whole. The run must have ended."""
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.terminate()
        self._reader.join(_EXIT_SECONDS)

    def _read(self) -> None:
        """Lines are parsed only when asked for, since this thread shares the host's interpreter."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b'{"type":"reading"'):
                    self._newest = line
                elif not line.startswith(b"{"):
                    self._complaint = text = line.decode(errors="replace").strip()
                    if self._listening:
                        print(text, file=sys.stderr)


def _search_path() -> str:
    """The program may have found this package in a way that a new interpreter would not."""
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_PACKAGES)]))
