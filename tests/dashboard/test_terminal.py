"""The real command on a real recording, in a pseudo-terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest

from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.recording.write.recorder import Recorder
from tests.support import PHI_MONITOR, decode_frames, random_maps, wait_for

LEFT_THE_SCREEN = b"\x1b[?1049l"


@pytest.fixture
def recording(tmp_path):
    engine, path = Engine(Settings()), tmp_path / "run.mcap"
    engine.recorder = Recorder(path, engine.settings, emit=pytest.fail)
    for record in engine.process(list(decode_frames(random_maps(4, 40), 16))):
        engine.recorder.write(record)
    engine.recorder.close()
    return path


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_replay_shows_a_recordings_heads_in_ascii_and_gives_the_terminal_back(recording, ending):
    outer, inner = pty.openpty()
    termios.tcsetwinsize(outer, (36, 120))
    before, seen = termios.tcgetattr(inner), bytearray()

    def shows(text):
        while select.select([outer], [], [], 0)[0]:
            seen.extend(os.read(outer, 1 << 16))
        return text in re.sub(rb"\x1b\[[\d;]*m", b"", seen)

    command = [*PHI_MONITOR, "replay", "--ascii", recording]
    with subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner) as process:
        try:
            wait_for(lambda: shows(b"of 39"))
            os.write(outer, b"\x1b[F\r")
            wait_for(lambda: shows(b"t39 reads"))
            os.write(outer, b"q") if ending == "q" else process.send_signal(ending)
            wait_for(lambda: shows(LEFT_THE_SCREEN) and process.poll() is not None)
            assert process.returncode == 0
            assert termios.tcgetattr(inner) == before
            assert seen.isascii()
            assert b"Traceback" not in seen
        finally:
            process.kill()
            os.close(outer)
            os.close(inner)


@pytest.mark.parametrize("closed", ["keyboard", "screen", "both"])
def test_the_dashboard_ends_when_its_terminal_is_closed_even_with_no_signal(recording, closed):
    """Neither pseudo-terminal is the process's controlling one, so closing it sends no SIGHUP."""
    screen = pty.openpty()
    keyboard = screen if closed == "both" else pty.openpty()
    termios.tcsetwinsize(screen[0], (36, 120))
    still_open, seen = {*screen, *keyboard}, bytearray()

    def shown():
        while screen[0] in still_open and select.select([screen[0]], [], [], 0)[0]:
            seen.extend(os.read(screen[0], 1 << 16))
        return seen

    command = [*PHI_MONITOR, "replay", "--loop", recording]
    streams = {"stdin": keyboard[1], "stdout": screen[1], "stderr": screen[1]}
    with subprocess.Popen(command, **streams, start_new_session=True) as process:
        try:
            wait_for(lambda: b"of 39" in shown())
            gone = (keyboard if closed == "keyboard" else screen)[0]
            still_open.remove(gone)
            os.close(gone)
            wait_for(lambda: shown() and process.poll() is not None)
            assert process.returncode == 0
        finally:
            process.kill()
            for descriptor in still_open:
                os.close(descriptor)
