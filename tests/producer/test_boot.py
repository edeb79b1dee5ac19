"""Real programs, started as `phi-monitor run` starts them, with this process as the monitor."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from monitor.cli.commands.run import BOOT
from monitor.config import load_settings
from monitor.records import Frame, Pulse
from monitor.transport.zmq.receiver import Receiver
from tests.support import wait_for

BIN = Path(sys.executable).parent
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
WORK = """
import torch

def build():
    return torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)

def work(model=None):
    model = model or build()
    for _ in range(3):
        model(torch.randn(1, 6, 8))

if __name__ == "__main__":
    work()
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "work.py").write_text(WORK)

    def launch(*command, script=None, path=()):
        """The program's output, and the frames and the producers that it gave."""
        if script:
            (tmp_path / "main.py").write_text(script)
            command = (*(command or [sys.executable]), "main.py")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, [BOOT, *path])),
            "PHI_LAUNCHER": str(os.getpid()),
            "PHI_MONITOR_LOSSLESS": "1",
        }
        messages, log = [], tmp_path / "log"
        with (
            Receiver(load_settings(), launcher=os.getpid()) as receiver,
            log.open("w") as output,
            subprocess.Popen(
                command, cwd=tmp_path, env=environment, stdout=output, stderr=output
            ) as child,
        ):
            try:
                wait_for(
                    lambda: messages.extend(receiver.receive(0.05)) or child.poll() is not None, 200
                )
            finally:
                child.terminate()
            messages += receiver.receive(0.05)
        assert child.returncode == 0, log.read_text()
        frames = [message for message in messages if isinstance(message, Frame)]
        producers = {message.producer for message in messages if isinstance(message, Pulse)}
        return log.read_text(), [frame.cycle for frame in frames], len(producers)

    return launch


def test_a_module_run_with_dash_m_is_watched_from_its_first_cycle(launch):
    assert launch(sys.executable, "-m", "work") == ("", [0, 1, 2], 1)


def test_a_console_script_is_watched(launch, tmp_path):
    script = tmp_path / "train"
    script.write_text(f"#!{sys.executable}\nfrom work import work\nwork()")
    script.chmod(0o755)
    assert launch(script) == ("", [0, 1, 2], 1)


@pytest.mark.parametrize(
    "launcher",
    [
        [BIN / "torchrun", "--nproc-per-node=2", *LOOPBACK],
        [BIN / "accelerate", "launch", "--cpu", "--num_processes=1"],
    ],
    ids=["torchrun", "accelerate"],
)
def test_a_launchers_worker_is_watched_and_the_launcher_is_not(launch, launcher):
    assert launch(*launcher, "work.py")[1:] == ([0, 1, 2], 1)


def test_a_spawned_child_is_watched_with_the_model_that_it_was_sent(launch):
    script = """
import multiprocessing, work
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work.work, args=[work.build()])
    child.start()
    child.join()
"""
    assert launch(script=script)[1] == [0, 1, 2]


def test_a_model_that_runs_only_inside_a_compiled_function_is_explained(launch):
    script = """
import os, torch, warnings, work

def leave(message, *_):
    print(message, flush=True)
    os._exit(0)

warnings.showwarning = lambda *told: "phi-monitor" in str(told[0]) and leave(*told)
model, x = work.build(), torch.randn(8, 64, 8)
step = torch.compile(lambda: (model.linear1(x) @ x.mT).softmax(-1) @ x)
while True:
    step()
"""
    assert "compile the model rather than the function" in launch(script=script)[0]


def test_data_workers_are_left_alone(launch):
    script = """
import torch, work
if __name__ == "__main__":
    model = work.build()
    for start in ("fork", "spawn"):
        data = torch.randn(2, 6, 8)
        for x in torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context=start):
            model(x)
"""
    assert launch(script=script) == ("", [0, 1, 2, 3], 1)


@pytest.mark.parametrize(
    "order", ["import monitor; model = build()", "model = build(); import monitor"]
)
def test_the_programs_own_monitor_module_stays_its_own(launch, tmp_path, order):
    (tmp_path / "monitor").mkdir()
    (tmp_path / "monitor" / "__init__.py").write_text("")
    (tmp_path / "monitor" / "config.py").write_text("owner = 'user'")
    script = f"""
from work import *
{order}
import monitor.config
work(model)
print(monitor.config.owner)
"""
    assert launch(script=script) == ("user\n", [0, 1, 2], 1)


def test_a_program_with_its_own_monitor_module_can_compile_its_model(launch, tmp_path):
    (tmp_path / "monitor.py").write_text("")
    script = """
import monitor, torch, work
work.work(torch.compile(torch.nn.Sequential(work.build()), backend="eager", fullgraph=True))
"""
    assert launch(script=script) == ("", [0, 1, 2], 1)


@pytest.mark.parametrize(
    "lines",
    [
        "model = build(); import monitor; monitor.attach(model, every=2)",
        "import monitor; monitor.attach(every=2); model = build()",
    ],
)
def test_a_program_that_attaches_itself_is_watched_once_and_in_its_own_way(launch, lines):
    assert launch(script=f"from work import *\n{lines}\nwork(model)") == ("", [0, 2], 1)


def test_an_existing_sitecustomize_still_runs_and_torch_is_left_as_it_was(launch, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("owner = 'user'")
    script = """
import importlib.util, sitecustomize, sys
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
import torch, work
work.work()
print(sitecustomize.owner, hasattr(torch.nn.Module.__init__, "__wrapped__"))
print([entry for entry in sys.path if entry.endswith("boot")])
"""
    assert launch(script=script, path=[site]) == ("user False\n[]\n", [0, 1, 2], 1)


def test_a_model_built_on_the_meta_device_is_watched_once_it_is_real(launch):
    script = """
from work import *
with torch.device("meta"):
    build()
work()
"""
    assert launch(script=script) == ("", [0, 1, 2], 1)


def test_a_python_that_lacks_our_dependencies_runs_unwatched_and_is_told_why(launch, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    site = tmp_path / "packages"
    site.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "zmq" not in package.name:
            (site / package.name).symlink_to(package)
    script = "import work; work.work(); print('done')"
    output, cycles, _ = launch(tmp_path / "env/bin/python", script=script, path=[site])
    warning, last = output.splitlines()
    assert "No module named 'zmq'; install phi-monitor" in warning
    assert (last, cycles) == ("done", [])
