import shutil

import pytest

from monitor.errors import TransportError
from monitor.records import Event
from monitor.transport.zmq import curve
from monitor.transport.zmq.endpoints import parse
from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import wait_for
from tests.transport.peers import collect, is_last, send_frames, seqs, settings


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch):
    names = "server", "clients/friend", "stranger"
    curve.write_keys([(tmp_path / f"{n}.key", tmp_path / f"{n}.key_secret") for n in names])
    monkeypatch.chdir(tmp_path)


def producing(**changes):
    keys = {"curve__secret_key": "server.key_secret", "curve__clients": "clients"}
    return settings(endpoint="tcp://127.0.0.1:*", **keys | changes)


def watching(own="clients/friend", server="server"):
    return settings(curve__secret_key=f"{own}.key_secret", curve__server_key=f"{server}.key")


def is_event(message):
    return isinstance(message, Event)


def test_an_allowed_key_gets_the_frames_and_a_local_monitor_needs_none():
    with (
        Sender("run", producing()) as sender,
        Receiver(watching(), [sender.endpoint]) as remote,
        Receiver(settings(), ["run"]) as local,
    ):
        wait_for(lambda: sender.joins == 2)
        send_frames(sender, 3)
        sender.close()
        assert seqs(collect(remote, is_last)) == seqs(collect(local, is_last)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        (lambda: watching(own="stranger"), "key is not allowed"),
        (lambda: watching(server="stranger"), "`curve.server_key` is not that producer's"),
        (settings, "needs CURVE keys"),
    ],
    ids=["unlisted key", "wrong server key", "no key"],
)
def test_any_other_client_gets_nothing_and_is_told_why(client, cause):
    with Sender("run", producing()) as sender, Receiver(client(), [sender.endpoint]) as receiver:

        def answer():
            send_frames(sender, 1)
            return receiver.receive(0.05)

        (event,) = wait_for(answer)
        assert sender.joins == 0
    assert (event.kind, event.severity) == ("refused", "error")
    assert cause in event.message


def test_a_monitor_with_keys_never_falls_back_to_plain_text():
    with Sender("run", settings(endpoint="tcp://127.0.0.1:*")) as sender:
        with Receiver(watching(), [sender.endpoint]) as receiver:
            (event,) = collect(receiver, is_event)
        assert sender.joins == 0
    assert "uses no keys" in event.message


def test_a_key_can_be_allowed_during_a_run():
    stranger = watching(own="stranger")
    with Sender("run", producing()) as sender, Receiver(stranger, [sender.endpoint]) as receiver:
        collect(receiver, is_event)
        shutil.copy("stranger.key", "clients")
        assert collect(receiver, bool)[0].run == "run"


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1"])
def test_beyond_loopback_needs_keys_or_insecure(host):
    endpoint = parse(f"tcp://{host}:5555")  # Judged only: nothing binds here.
    with pytest.raises(TransportError, match=r"open to other machines.*keygen.*--insecure"):
        curve.server_keys(settings(), endpoint)
    assert curve.server_keys(settings(insecure=True), endpoint) is None
    assert curve.server_keys(producing(insecure=True), endpoint) is not None


def test_a_sender_refuses_before_it_listens(monkeypatch):
    monkeypatch.setattr("monitor.transport.zmq.endpoints.listen", lambda _: pytest.fail("listened"))
    with pytest.raises(TransportError, match="open to other machines"):
        Sender("run", settings(endpoint="tcp://*:5555"))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_needs_no_keys(host):
    assert curve.server_keys(settings(), parse(f"tcp://{host}:5555")) is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"curve__clients": None}, "needs both"),
        ({"curve__secret_key": None}, "needs both"),
        ({"curve__clients": "nowhere"}, "no folder of public"),
        ({"curve__secret_key": "nowhere"}, "No such file"),
        ({"curve__secret_key": "server.key"}, "holds a public key"),
        ({"curve__secret_key": "notes"}, "not a key file"),
        ({"curve__secret_key": "cut"}, "damaged"),
    ],
)
def test_a_fault_in_the_keys_is_named(changes, cause, tmp_path):
    (tmp_path / "notes").write_text("hello")
    (tmp_path / "cut").write_text((tmp_path / "server.key_secret").read_text()[:-9])
    with pytest.raises(TransportError, match=cause):
        Sender("run", producing(**changes))
