import numpy as np
import pytest

import monitor
from monitor.errors import LimitError
from monitor.limits import MAX_CONFIG_BYTES, MAX_FRAME_BYTES
from monitor.transport import wire
from tests.faults.watching import watching
from tests.support import cli, make_frame
from tests.transport.peers import SMALL, RawProducer, edited


def cut(frame, part):
    parts = wire.encode(frame)
    parts[part] = parts[part][:-5]
    return parts


def huge(frame):
    blocks = [{"rows": 1024, "keys": 1024, "end": 1024}]
    header, _ = edited(frame, heads=[257], window=1024, blocks=blocks)
    return [header, np.zeros(MAX_FRAME_BYTES + 1, np.uint8)]


# What the event must say, and how to spoil a frame.
FAULTS = {
    "header cannot be read": lambda frame: cut(frame, 0),
    "payload has 163 bytes": lambda frame: cut(frame, 1),
    "2 parts": lambda frame: wire.encode(frame)[:1],
    "wire version 3": lambda frame: [b"PHI\x03" + wire.encode(frame)[0][4:], b""],
    "out of order": lambda frame: edited(frame, seq=0),
    "shapes need 252": lambda frame: edited(frame, heads=[3]),
    "limit of 1,024": lambda frame: edited(frame, window=1025),
    "limit of 16,384": lambda frame: edited(frame, heads=[16_385]),
    "limit of 512 MiB": huge,
    "NaN": lambda frame: wire.encode(make_frame(SMALL * np.nan, frame.cycle)),
}


def test_each_bad_frame_is_counted_and_the_next_good_one_is_measured():
    with RawProducer() as producer, watching(producer.endpoint) as watch:
        producer.greet()
        producer.send(wire.encode(make_frame(SMALL, 0, lossless=True)))
        for index, spoil in enumerate(FAULTS.values()):
            producer.send(spoil(make_frame(SMALL, 2 * index + 1)))
            producer.send(wire.encode(make_frame(SMALL, 2 * index + 2, lossless=True)))
        producer.end()
        assert watch.end() == 0
    for cause, event in zip(FAULTS, watch.all(kind="invalid_frame"), strict=True):
        assert cause in event["message"]
    first, *rest = watch.all(type="reading")
    assert [reading["cycle"] for reading in rest] == list(range(2, 2 * len(FAULTS) + 1, 2))
    assert all(reading["gap"] for reading in rest)
    assert [reading["phi_ema"] for reading in rest] == pytest.approx([first["phi"]] * len(rest))
    for counts in rest[-1], watch.all(type="status")[-1]:
        assert (counts["invalid"], counts["dropped"]) == (len(FAULTS), 0)


def test_the_command_refuses_a_window_or_a_config_past_its_limit(tmp_path):
    assert "1024" in cli("watch", "--window", 1025, status=1).stderr.replace(",", "")
    (config := tmp_path / "config.yaml").write_text("#" * (MAX_CONFIG_BYTES + 1))
    assert "limit of 1 MiB" in cli("watch", "--config", config, status=1).stderr


@pytest.mark.parametrize(
    ("heads", "tokens", "cause"),
    [(16_385, 2, "limit of 16,384"), (300, 1024, "limit of 512 MiB")],
)
def test_a_publisher_refuses_maps_past_a_limit(heads, tokens, cause):
    maps = np.broadcast_to(np.float32(1 / tokens), (heads, tokens, tokens))
    with monitor.Publisher(window=1024) as publisher, pytest.raises(LimitError, match=cause):
        publisher.publish(maps)
