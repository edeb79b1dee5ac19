"""Whatever bytes arrive, the decoder refuses them or the consumer can take what they hold."""

import json
import math
import resource
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.errors import FrameError, LimitError
from monitor.records import Event, Pulse, Reading, RequestEnd, Scalars, to_json
from monitor.transport import wire
from tests.support import decode_frames, random_maps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")

HEADROOM = 256 << 20
BEFORE, FRAME = list(decode_frames(random_maps(2, 4), window=4, prompt=3))
MESSAGES = [
    BEFORE,
    FRAME,
    replace(FRAME, request="a", previous=0, empty=1),
    RequestEnd(**FRAME.stamp() | {"request": "a"}),
    Pulse(run="run", producer="p0", time=1.0, state="ended", sent={"decoder": 2}),
    Scalars(**FRAME.stamp(), values={"loss": 1.0}),
    Event(**FRAME.stamp(), kind="note", message="text"),
]
ENCODED = st.sampled_from([wire.encode(message) for message in MESSAGES])
EDGES = [-1, 0, 1, 2, 3, 4, 1024, 16_384, 2**31, 2**63 - 1, 2**64, 5e-324, 1e308]
JSON = st.recursive(
    st.sampled_from([None, True, False, *EDGES]) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@pytest.fixture(scope="module", autouse=True)
def capped_memory():
    consume(wire.encode(FRAME))  # Torch maps its libraries and threads on first use.
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + HEADROOM, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def consume(parts):
    try:
        message = wire.decode(parts)
    except (FrameError, LimitError):
        wire.stamp_of(parts)
        return
    if message is None:
        assert json.loads(parts[0][4:])["type"] not in ("frame", "pulse", "scalars", "event")
        return
    assert wire.encode(wire.decode(wire.encode(message))) == wire.encode(message)
    for record in Engine(Settings(device="cpu")).process([BEFORE, message]):
        json.loads(to_json(record))
        if isinstance(record, Reading):
            assert 0 <= record.phi <= 1
            assert math.isfinite(record.phi_ema)


def test_the_cap_is_in_force():
    with pytest.raises(MemoryError):
        bytearray(4 * HEADROOM)


@given(st.lists(st.binary() | st.binary().map(b"PHI\x01".__add__), min_size=1, max_size=3))
def test_random_bytes(parts):
    consume(parts)


@settings(max_examples=300)
@given(ENCODED, st.integers(0, 1), st.data())
def test_spliced_bytes(parts, index, data):
    part = parts[index]
    start = data.draw(st.integers(0, len(part)))
    patch = data.draw(st.binary(max_size=4))
    stop = data.draw(st.sampled_from([start, start + len(patch), len(part)]))
    parts = list(parts)
    parts[index] = part[:start] + patch + part[stop:]
    consume(parts)


@settings(max_examples=500)
@given(ENCODED, st.data())
def test_lying_headers(parts, data):
    header = json.loads(parts[0][4:])
    targets = [header, *header.get("blocks", [])]
    optional = ["causal", "dropped", "groups", "overhead", "scalars", "sequence", "step", "wall"]
    for _ in range(data.draw(st.integers(1, 3))):
        target = data.draw(st.sampled_from(targets))
        field = data.draw(st.sampled_from([*target, *optional]))
        target[field] = data.draw(st.sampled_from(EDGES) | JSON)
    consume([parts[0][:4] + json.dumps(header).encode(), parts[1]])
