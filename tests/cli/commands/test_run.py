import os
import signal
import sys

import pytest

from monitor.cli.launcher import relay
from tests.cli.launching import ALTERNATE_SCREEN, Command
from tests.support import cli, json_lines, wait_for

MODEL = """
import torch
model = torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
for _ in range(3):
    model(torch.randn(1, 12, 8))
"""
# Names each signal that it gets, and stays until the file `go` exists.
WAITER = """
import os, signal, sys, time
for name in ("SIGINT", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda number, _: os.write(2, b"<%d>" % number))
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def python(code, *flags, **options):
    """`phi-monitor run` on a script, in the background."""
    with open("job.py", "w") as script:  # noqa: PTH123
        script.write(code)
    return Command("run", *flags, "--", sys.executable, "job.py", **options)


def suspend_and_resume(command):
    job = command.child("job.py")
    command.process.send_signal(signal.SIGTSTP)
    wait_for(lambda: job.status() == job.parent().status() == "stopped")
    command.process.send_signal(signal.SIGCONT)
    wait_for(lambda: job.status() != "stopped")


def test_a_script_is_measured_and_keeps_its_arguments_streams_and_status(folder):
    ending = "import sys; print(sys.argv[1:], input()); print('err', file=sys.stderr); sys.exit(7)"
    (folder / "train.py").write_text(MODEL + ending)
    flags = ("--lossless", "--window", 8)
    done = cli("run", *flags, sys.executable, "train.py", "--json", "a b", input="in\n", status=7)
    readings = json_lines(done.stdout, "reading")
    assert [(r["run"], r["cycle"], r["tokens"]) for r in readings] == [
        ("train", cycle, 8) for cycle in range(3)
    ]
    assert sorted(done.stderr.splitlines()) == ["['--json', 'a b'] in", "err"]


def test_each_signal_arrives_once_and_a_death_by_signal_passes_through():
    with python(WAITER) as command:
        command.expect("ready")
        os.killpg(command.process.pid, signal.SIGINT)  # As Ctrl-C is sent.
        command.expect("<2>")
        suspend_and_resume(command)
        command.process.send_signal(signal.SIGUSR1)
        command.expect(f"<{signal.SIGUSR1.value}>")
        command.process.terminate()
        assert command.wait() == -signal.SIGTERM
        assert command.text.count("<") == 2


def test_the_program_goes_on_when_the_reader_of_the_json_leaves(folder):
    with python(WAITER + MODEL + "sys.exit(5)", "--lossless") as command:
        command.expect("ready")
        command.process.stdout.close()
        (folder / "go").touch()
        assert command.wait() == 5
        assert command.text == "ready\n"


def test_the_program_goes_on_when_the_monitor_crashes(folder):
    broken = "from monitor.cli import lines, main; del lines.LinePrinter.follow; main()"
    with python(WAITER + "sys.exit(5)", program=[sys.executable, "-c", broken]) as command:
        command.expect("AttributeError")
        command.expect("ready")
        (folder / "go").touch()
        assert command.wait() == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-I", "-c", "pass"], "run with -I"),
        (["-c", "pass"], "never imported torch"),
        (["-c", "import torch"], "never built a torch.nn.Module"),
    ],
)
def test_a_program_that_gives_no_maps_is_explained_once(arguments, cause):
    done = cli("run", "--", sys.executable, *arguments)
    assert done.stderr.count("phi-monitor:") == 1
    assert cause in done.stderr
    assert not json_lines(done.stdout, "reading")


def test_an_isolated_python_is_explained_while_it_still_runs(folder):
    with Command("run", "--", sys.executable, "-I", "-c", WAITER) as command:
        command.expect("run with -I")
        (folder / "go").touch()
        assert command.wait() == 0
        assert command.text.count("phi-monitor:") == 1


def test_a_command_that_cannot_run_exits_as_in_a_shell_and_replaces_no_recording(folder):
    (folder / "run.mcap").write_text("precious")
    (folder / "train.py").touch()
    flags = ("--record", "run.mcap", "--force", "--")
    assert "command not found" in cli("run", *flags, "no-such-thing", status=127).stderr
    assert "-- python train.py" in cli("run", *flags, "train.py", status=126).stderr
    assert (folder / "run.mcap").read_text() == "precious"
    (folder / "train.py").chmod(0o755)
    assert "cannot be started" in cli("run", "./train.py", status=126).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--record", "run.mcap"], "--force"),
        (["--device", "cuda:99"], "cuda:99"),
        (["--endpoint", "nowhere"], "not an endpoint"),
    ],
)
def test_a_bad_flag_is_refused_before_the_program_starts(folder, flags, cause):
    (folder / "run.mcap").touch()
    assert cause in cli("run", *flags, "--", "touch", "started", status=1).stderr
    assert not (folder / "started").exists()


def test_leaving_the_dashboard_gives_the_program_the_terminal(folder):
    code = WAITER + MODEL + "print('hello', input('name? '), sys.stdout.isatty()); sys.exit(3)"
    with python(code, "--lossless", terminal=True) as command:
        command.expect("ready")
        assert ALTERNATE_SCREEN in command.text
        command.type("ql")
        wait_for(lambda: "ready" in command.after_dashboard)
        command.type("\x03")
        command.expect("<2>")
        suspend_and_resume(command)
        (folder / "go").touch()  # The model's first cycle must not wait for a monitor that left.
        command.expect("name? ")
        command.type("Ada\r")
        assert command.wait() == 3
        assert command.after_dashboard.count("<2>") == 1
        assert "hello Ada True" in command.after_dashboard


def test_a_piped_stdin_reaches_the_program_while_the_keys_reach_the_dashboard():
    reader, writer = os.pipe()
    os.write(writer, b"piped\n")
    with python("print(input().upper())", terminal=True, stdin=reader) as command:
        command.expect("ended with status 0")
        command.type("q")
        assert command.wait() == 0
        assert "PIPED" in command.after_dashboard
    os.close(reader)
    os.close(writer)


def test_stopping_leaves_no_orphan_and_ctrl_c_kills_what_will_not_stop():
    code = """
import subprocess
subprocess.Popen(["sleep", "901"], start_new_session=True)
subprocess.run(["sh", "-c", "trap '' TERM; sleep 902 &"])
"""
    with python(code + WAITER, terminal=True) as command:
        command.expect("ready")
        stray = command.child("901")
        stubborn = command.adopt("902", session=command.child("job.py").pid)
        command.type("qs")
        command.expect("Ctrl-C kills it")
        wait_for(lambda: stray not in command.descendants())
        assert stubborn in command.descendants()
        command.type("\x03")
        assert command.wait() == -signal.SIGTERM
        wait_for(lambda: not command.descendants())


def test_the_programs_output_is_kept_in_a_file_that_is_named(tmp_path):
    with python("print('kept')", terminal=True) as command:
        command.expect("ended with status 0")
        command.type("q")
        assert command.wait() == 0
    (log,) = (tmp_path / "state").rglob("*.log")
    assert str(log) in command.after_dashboard
    assert "kept" in log.read_text().splitlines()


def test_output_that_a_full_disk_loses_is_counted_and_marked(tmp_path):
    with open("/dev/full", "wb") as full, (tmp_path / "log").open("wb") as log:  # noqa: PTH123
        lost = relay.keep(full.fileno(), b"123", relay.keep(full.fileno(), b"12345", 0))
        assert relay.keep(log.fileno(), b"more", lost) == 0
    assert (tmp_path / "log").read_bytes() == relay.notice(8) + b"more"


def test_sigterm_closes_the_dashboard_and_reaches_the_program():
    with python(WAITER, terminal=True) as command:
        command.expect("ready")
        command.process.terminate()
        assert command.wait() == -signal.SIGTERM
        assert "ready" in command.after_dashboard


def test_a_stalled_and_then_killed_monitor_costs_the_program_no_output(folder):
    code = """
print("Z" * 2_000_000)
parent = os.getppid()
open("waiting", "w").close()
while os.getppid() == parent:
    time.sleep(0.01)
print("survived")
"""
    # The shell holds the terminal open after the monitor's death, as a user's does.
    shell = ["sh", "-c", '"$@"; read _', "sh", sys.executable, "-m", "monitor"]
    with python(WAITER + code, terminal=True, program=shell) as command:
        command.expect("ready")
        monitor = command.child("run")
        monitor.suspend()
        (folder / "go").touch()
        wait_for((folder / "waiting").exists)
        monitor.kill()
        command.expect("survived")
        assert command.text.count("Z") == 2_000_000
