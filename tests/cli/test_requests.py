"""Interleaved requests, from a real sender to a real `watch`, its recording and its replay."""

from msgspec.structs import replace

from monitor.consumer.engine import Engine
from monitor.records import to_json
from monitor.transport.zmq.sender import Sender
from tests.recording.making import SETTINGS, brief, serving
from tests.support import PHI_MONITOR, cli, json_lines, wait_for
from tests.transport.peers import settings, started


def measured(text):
    kinds = "reading", "transition", "request_end"
    return [line for line in json_lines(text) if line["type"] in kinds]


def test_watch_prints_and_records_each_request_and_recompute_agrees(tmp_path):
    path = tmp_path / "run.mcap"
    command = [*PHI_MONITOR, "watch", "run", "--json", "--device", "cpu", "--record", path]
    with started(command) as watcher:
        with Sender("run", settings(lossless=True)) as sender:
            wait_for(lambda: sender.watched)
            sent = [replace(m, producer=sender.producer) for m in serving([40, 10, 30], 2)]
            for message in sent:
                sender.send(message)
        live = measured(watcher.communicate()[0])
    expected = b"\n".join(map(to_json, brief(Engine(SETTINGS).process(sent)))).decode()
    places = [
        [(line["type"], line["request"], line["cycle"], line.get("tokens") == 8) for line in lines]
        for lines in (live, measured(expected))
    ]
    assert places[0] == places[1]
    assert measured(cli("replay", path, "--json").stdout) == live
    assert measured(cli("replay", path, "--json", "--recompute", "--device", "cpu").stdout) == live
