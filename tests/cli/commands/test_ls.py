import json
import os

from rich.cells import cell_len

from monitor.transport.zmq.sender import Sender
from tests.support import cli
from tests.transport.peers import settings

AWKWARD = "[bold]運行\n\x1b[2J"


def test_with_no_runs_stdout_is_empty():
    listed = cli("ls")
    assert listed.stdout == cli("ls", "--json").stdout == ""
    assert "No live runs" in listed.stderr


def test_the_table_keeps_names_as_text_and_columns_in_line():
    remote = settings(endpoint="tcp://127.0.0.1:*")
    with Sender(AWKWARD, settings()), Sender("b", remote) as sender:
        header, first, second = cli("ls").stdout.splitlines()
    assert first.split()[0] == r"[bold]運行\n\x1b[2J"
    assert [first.split()[3], second.split()[3]] == ["local", sender.endpoint]
    starts = {cell_len(line.partition(str(os.getpid()))[0]) for line in (first, second)}
    assert starts == {header.index("PID")}


def test_json_has_each_run_exactly():
    with Sender(AWKWARD, settings()) as sender:
        run = json.loads(cli("ls", "--json").stdout)
    assert (run["name"], run["endpoint"], run["pid"]) == (AWKWARD, sender.endpoint, os.getpid())
