"""Joining needs a `python3.14` or later on PATH, with torch and phi-monitor's dependencies."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.cli.launching import Command
from tests.support import PHI_MONITOR, cli

TRAINING = """
import select, sys, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=True)
        self.stack = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        select.select([], [], [], float(sys.argv[1]))  # To be found inside the call.
        return self.stack(x)

torch.manual_seed(0)
model, x = Model(), torch.randn(1, 16, 16)
optimizer, first = torch.optim.SGD(model.parameters(), 0.0), model(x)
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.05 - float(sys.argv[1]))[0]:
    assert torch.equal(output := model(x), first)
    output.square().mean().backward()
    optimizer.step()
print("finished", "monitor" in sys.modules)
"""
IDLE = """
import select
print("ready", flush=True)
while not select.select([0], [], [], 0.05)[0]:
    pass
"""


@pytest.fixture(scope="module")
def python():
    found = sys.executable if sys.version_info >= (3, 14) else shutil.which("python3.14")
    check = "import importlib.util as u; assert all(map(u.find_spec, ['torch', 'zmq', 'msgspec']))"
    if not found or subprocess.run([found, "-c", check], capture_output=True).returncode:
        pytest.skip("needs Python 3.14 or later, with phi-monitor's dependencies")
    return found


@contextmanager
def running(*command, cwd=None):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, cwd=cwd) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("inside", ["0", "0.05"], ids=["between calls", "inside a call"])
def test_a_running_program_is_joined_and_runs_on_unchanged(python, tmp_path, inside):
    with (
        running(python, "-c", TRAINING, inside, cwd=tmp_path) as program,
        Command("attach", program.pid, "--window", 8, "--detail") as command,
    ):
        readings = []
        for record in map(json.loads, command.process.stdout):
            readings += [record] * (record["type"] == "reading")
            if len(readings) == 4:
                break
        if "permission is denied" in command.text:
            pytest.skip("this system lets no process trace another")
        assert len(readings) == 4, command.text
        assert "attached already" in cli("attach", program.pid, status=1).stderr
        assert program.communicate() == ("finished False\n", "")
        command.process.stdout.read()
        assert command.wait() == 0
    assert {(one["run"], one["stream"]) for one in readings} == {(f"pid-{program.pid}", "encoder")}
    assert {(one["tokens"], *one["detail"]["heads"]) for one in readings} == {(8, 2, 2)}


def test_a_program_without_torch_is_left_as_it_was(python):
    with running(python, "-c", IDLE) as program:
        error = cli("attach", program.pid, status=1).stderr
        assert "has not imported torch" in error or "permission is denied" in error
        assert (program.communicate(), program.returncode) == (("", ""), 0)


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs Linux's setpriv")
def test_without_permission_the_error_says_so_and_names_run(python):
    untraceable = "import ctypes; ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE"
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.getuid() == 0)
    with (
        running(python, "-c", untraceable + IDLE) as program,
        Command("attach", program.pid, program=[*unprivileged, *PHI_MONITOR]) as command,
    ):
        assert command.wait() == 1
        assert "permission is denied" in command.text
        assert "phi-monitor run" in command.text
        assert program.communicate() == ("", "")


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="needs an older Python")
def test_an_older_python_is_refused_and_run_is_named():
    with running(sys.executable, "-c", IDLE) as program:
        error = cli("attach", program.pid, status=1).stderr
        assert f"runs Python 3.{sys.version_info.minor}, and `attach` needs 3.14" in error
        assert "phi-monitor run" in error
        assert program.poll() is None


def test_a_process_that_is_not_python_or_has_gone_is_refused():
    with running("sh", "-c", "echo ready; read line") as program:
        assert "and not Python" in cli("attach", program.pid, status=1).stderr
    assert f"there is no process {program.pid}" in cli("attach", program.pid, status=1).stderr
