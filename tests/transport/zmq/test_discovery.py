import os
import stat
from pathlib import Path

import pytest

from monitor.errors import TransportError
from monitor.transport.zmq.discovery import live_runs, runtime_folder
from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.transport.peers import collect, python, settings


@pytest.fixture
def folder():
    return Path(settings().runtime_dir)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_runs_are_listed_oldest_first_while_they_live(folder):
    with Sender("b", settings()) as first, Sender("a", settings()):
        runs = live_runs(settings())
    assert [run.name for run in runs] == ["b", "a"]
    assert (runs[0].producer, runs[0].endpoint) == (first.producer, first.endpoint)
    assert runs[0].pid == os.getpid()
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("name", ["../a/b", "Φ 運行 🙂", "a\n\x1b[2J\0", "x" * 5000, "*", "\udcff"])
def test_a_run_may_have_any_name(name):
    with Sender(name, settings()) as sender, Receiver(settings(), [sender.run]) as receiver:
        assert collect(receiver, bool)[0].run == name.replace("\udcff", "?")


def test_only_the_owner_can_reach_a_run(folder):
    chosen = settings(runtime_dir=str(folder / "new"), endpoint=f"ipc://{folder}/chosen")
    with Sender("run", chosen):
        assert mode(folder / "new") == 0o700
        assert [mode(path) for path in (*folder.glob("new/*"), folder / "chosen")] == [0o600] * 3


def test_a_folder_that_others_can_write_to_is_refused(folder):
    folder.chmod(0o777)
    with pytest.raises(TransportError, match="other users can write"):
        Sender("run", settings())


def test_another_users_folder_is_refused(monkeypatch):
    someone_else = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: someone_else)
    with pytest.raises(TransportError, match="belongs to another user"):
        runtime_folder(settings())


def test_too_long_a_socket_path_names_the_limit_and_the_setting(folder):
    with pytest.raises(TransportError, match=r"limit of 10\d; set a shorter `runtime_dir`"):
        Sender("run", settings(runtime_dir=str(folder / ("x" * 100))))


def test_an_ordinary_file_is_never_replaced(folder):
    (notes := folder / "notes").write_text("mine")
    with pytest.raises(TransportError, match="not a socket"):
        Sender("run", settings(endpoint=f"ipc://{notes}"))
    assert list(folder.iterdir()) == [notes]
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("endpoint", ["ipc://{}/chosen", "tcp://127.0.0.1:*"])
def test_a_live_endpoint_is_never_taken_over(endpoint, folder):
    with Sender("first", settings(endpoint=endpoint.format(folder))) as first:
        with pytest.raises(TransportError, match="already in use"):
            Sender("second", settings(endpoint=first.endpoint))
        with Receiver(settings(), [first.endpoint]) as receiver:
            assert collect(receiver, bool)[0].run == "first"


@pytest.fixture
def killed(folder):
    """The endpoint of a run that was killed, and whose files are still there."""
    endpoint = f"ipc://{folder}/chosen"
    code = f"Sender('run', settings(endpoint={endpoint!r}))\nprint(flush=True)\ninput()"
    with python(code) as process:
        process.stdout.readline()
    assert len(list(folder.iterdir())) == 3
    return endpoint


def test_looking_removes_what_a_killed_run_left_and_nothing_else(killed, folder):
    (notes := folder / "notes.run").write_text("mine")
    assert live_runs(settings()) == []
    assert list(folder.iterdir()) == [notes]


def test_a_restart_takes_over_a_killed_runs_endpoint(killed):
    with Sender("again", settings(endpoint=killed)):
        assert [run.name for run in live_runs(settings())] == ["again"]
        with Receiver(settings(), [killed]) as receiver:
            assert collect(receiver, bool)[0].run == "again"


def test_each_local_rank_gets_an_endpoint_of_its_own(monkeypatch, folder):
    with Sender("run", settings(endpoint="tcp://127.0.0.1:*")) as probe:
        port = int(probe.endpoint.rpartition(":")[2])
    monkeypatch.setenv("LOCAL_RANK", "2")
    with Sender("run", settings(endpoint=f"tcp://127.0.0.1:{port - 2}")) as sender:
        assert sender.endpoint == f"tcp://127.0.0.1:{port}"
    with Sender("run", settings(endpoint=f"ipc://{folder}/chosen")) as sender:
        assert sender.endpoint == f"ipc://{folder}/chosen.2"
