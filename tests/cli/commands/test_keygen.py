import stat

import yaml

from monitor.config import load_settings
from monitor.transport.zmq.receiver import Receiver
from monitor.transport.zmq.sender import Sender
from tests.support import cli
from tests.transport.peers import collect


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.key*")}


def test_the_printed_settings_connect_a_monitor_to_a_producer(tmp_path):
    printed = cli("keygen", tmp_path / "my keys: #1").stdout
    files = tmp_path / "producer.yaml", tmp_path / "monitor.yaml"
    for file, document in zip(files, yaml.safe_load_all(printed), strict=True):
        file.write_text(yaml.safe_dump(document))
    with (
        Sender("run", load_settings(files[0], {"endpoint": "tcp://127.0.0.1:*"})) as sender,
        Receiver(load_settings(files[1]), [sender.endpoint]) as receiver,
    ):
        assert collect(receiver, bool)[0].producer == sender.producer
    secrets = list(tmp_path.rglob("*.key_secret"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * 2


def test_a_client_is_added_and_no_key_is_overwritten(tmp_path):
    cli("keygen", tmp_path)
    first = contents(tmp_path)
    refused = cli("keygen", tmp_path, "--client", "new", "--client", "monitor", status=1)
    assert "never overwritten" in refused.stderr
    assert contents(tmp_path) == first
    cli("keygen", tmp_path, "--client", "laptop")
    assert first.items() < contents(tmp_path).items()
    assert {path.name for path in tmp_path.glob("clients/*")} == {"monitor.key", "laptop.key"}


def test_a_client_name_cannot_be_a_path(tmp_path):
    assert "must be letters" in cli("keygen", tmp_path, "--client", "../x", status=2).stderr
    assert contents(tmp_path) == {}
