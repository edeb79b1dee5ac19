import json
import subprocess
import sys

import pytest

import monitor
from monitor.records import to_json
from tests.support import cli, make_reading


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_every_public_name_resolves():
    assert {"attach", "Publisher", "phi", "open", "measures"} <= set(monitor.__all__)
    for package in monitor, monitor.measures:
        for name in package.__all__:
            value = getattr(package, name)
            assert callable(value) or value is monitor.measures


@pytest.mark.parametrize(
    "code",
    ["import monitor", "from monitor.cli import main; main(['--help'], standalone_mode=False)"],
)
def test_importing_and_asking_for_help_load_nothing_heavy(code):
    assert not {"torch", "numpy", "textual"} & modules_after(code)


def test_the_producer_does_not_load_textual():
    assert "textual" not in modules_after("from monitor import attach, Publisher")


def test_every_listed_command_has_help():
    listed = cli("--help").stdout.partition("Commands:\n")[2]
    names = [line.split()[0] for line in listed.splitlines() if line[2] != " "]
    assert len(names) == 14
    for name in names:
        assert f"Usage: phi-monitor {name}" in cli(name, "--help").stdout


def test_json_is_strict():
    line = to_json(make_reading(scalars={"loss": float("nan"), "norm": float("inf")}))
    assert json.loads(line)["scalars"] == {"loss": None, "norm": None}
