import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.errors import FrameError, LimitError
from monitor.records import Block, Estimate, Estimates, Event, Frame, Pulse, RequestEnd, Scalars
from monitor.transport import wire
from monitor.transport.zmq.receiver import Receiver
from tests.support import make_frame, random_maps
from tests.transport.peers import ROOT, SMALL, collect, edited, is_last, only, settings, started

FRAME = make_frame(SMALL, 3)
STAMP = {"run": "run", "stream": "decoder", "cycle": 3, "time": 0.5, "producer": "p0"}
DOC = (ROOT / "docs/wire.md").read_text()

# Every field of version 1, as recordings hold it. These bytes must decode for ever.
VERSION_1 = [
    b'PHI\x01{"type":"frame","run":"r","stream":"s","cycle":7,"time":1.5,"producer":"p",'
    b'"blocks":[{"rows":1,"keys":2,"end":9,"sequence":4,"tokens":["a"],"groups":["text"]}],'
    b'"layers":["l"],"heads":[1],"window":2,"causal":false,"growing":true,"wall":2.5,"step":8,'
    b'"scalars":{"loss":0.5},"seq":6,"dropped":5,"lossless":true,"overhead":0.25,"share":0.75}',
    bytes.fromhex("0034 0038 0030"),
]
VERSION_2 = [
    b'PHI\x02{"type":"frame","run":"r","stream":"s","cycle":7,"time":1.5,"producer":"p",'
    b'"request":"q","blocks":[{"rows":1,"keys":2,"end":9,"sequence":4,"tokens":["a"],'
    b'"groups":["text"],"signals":["max_logit"]}],"layers":["l"],"heads":[1],"window":2,'
    b'"causal":false,"growing":true,"wall":2.5,"step":8,"scalars":{"loss":0.5},"seq":6,'
    b'"previous":3,"dropped":5,"empty":2,"lossless":true,"overhead":0.25,"share":0.75}',
    bytes.fromhex("0034 0038 0030 0050c347"),
]


def test_version_1_never_changes():
    frame = wire.decode(VERSION_1)
    (block,) = frame.blocks
    assert (block.rows.tolist(), block.sink.tolist()) == ([[[0.25, 0.5]]], [[0.125]])
    assert (block.end, block.sequence, block.tokens, block.groups) == (9, 4, ("a",), ("text",))
    assert (frame.request, frame.previous, frame.empty, block.signals) == (None, None, 0, {})
    assert wire.encode(frame) == [b"PHI\x02" + VERSION_1[0][4:], VERSION_1[1]]


def test_version_2_never_changes():
    frame = wire.decode(VERSION_2)
    (block,) = frame.blocks
    assert (block.rows.tolist(), block.sink.tolist()) == ([[[0.25, 0.5]]], [[0.125]])
    assert {name: each.tolist() for name, each in block.signals.items()} == {"max_logit": [1e5]}
    assert (frame.request, frame.previous, frame.empty) == ("q", 3, 2)
    assert wire.encode(frame) == VERSION_2


def test_each_block_keeps_its_own_signals():
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    signals = [{"a": values[0], "b": values[1]}, {}, {"b": values[2]}]
    frame = replace(FRAME, blocks=tuple(replace(FRAME.blocks[0], signals=s) for s in signals))
    back = wire.decode(wire.encode(frame))
    np.testing.assert_equal([block.signals for block in back.blocks], signals)


def test_a_later_type_of_message_is_ignored_but_version_1_has_none():
    header, payload = edited(FRAME, type="picture")
    assert wire.decode([header, payload]) is None
    with pytest.raises(FrameError, match="picture"):
        wire.decode([b"PHI\x01" + header[4:], payload])


@given(
    heads=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    shapes=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), min_size=1, max_size=3),
    text=st.text(),
)
def test_a_frame_comes_back_as_it_went(heads, shapes, text):
    random = np.random.default_rng(0).random
    blocks = tuple(
        Block(
            rows=random((sum(heads), rows, rows + more)).astype(np.float16),
            sink=random((sum(heads), rows)).astype(np.float16),
            end=20,
            sequence=index,
            tokens=(text,) * rows,
        )
        for index, (rows, more) in enumerate(shapes)
    )
    layers = (text,) * len(heads)
    frame = replace(FRAME, run=text, blocks=blocks, heads=tuple(heads), layers=layers, window=8)
    back = wire.decode(wire.encode(frame))
    assert type(back) is Frame
    assert replace(back, blocks=()) == replace(frame, blocks=())
    for got, sent in zip(back.blocks, blocks, strict=True):
        np.testing.assert_array_equal(got.rows, sent.rows, strict=True)
        np.testing.assert_array_equal(got.sink, sent.sink, strict=True)
        assert replace(got, rows=None, sink=None) == replace(sent, rows=None, sink=None)


@pytest.mark.parametrize(
    "message",
    [
        Pulse(run="run", producer="p0", time=1.0, state="ended", sent={"decoder": 4}, empty=2),
        RequestEnd(**STAMP, request="cmpl-7"),
        Scalars(**STAMP, step=2, values={"loss": 0.5, "none": None}),
        Event(**STAMP, kind="capture_off", message="Φ\n", severity="error"),
        Estimates(**STAMP, kind="probe", rows=(Estimate(name="ei", value=None, note="short"),)),
    ],
)
def test_other_messages_come_back_as_they_went(message):
    assert wire.decode(wire.encode(message)) == message


def test_numpy_numbers_travel_and_nan_becomes_null():
    scalars = Scalars(**STAMP, step=np.int64(2), values={"a": np.float32(0.5), "b": np.nan})
    back = wire.decode(wire.encode(scalars))
    assert (back.step, back.values) == (2, {"a": 0.5, "b": None})


def test_a_transposed_array_travels_in_its_logical_order():
    rows = FRAME.blocks[0].rows.transpose(0, 2, 1)
    frame = replace(FRAME, blocks=(replace(FRAME.blocks[0], rows=rows),))
    np.testing.assert_array_equal(wire.decode(wire.encode(frame)).blocks[0].rows, rows)


def test_arrays_are_writable_and_aligned_and_copied_only_to_become_so():
    header, payload = wire.encode(FRAME)
    fit, odd = bytearray(payload), memoryview(bytearray(b"." + payload))[1:]
    for buffer, shared in (payload, False), (fit, True), (odd, False):
        rows = wire.decode([header, buffer]).blocks[0].rows
        assert (rows.flags.writeable, rows.flags.aligned) == (True, True)
        assert np.shares_memory(rows, np.frombuffer(buffer, np.uint8)) == shared


def test_unknown_fields_pass():
    block = {"rows": 6, "keys": 6, "end": 6, "colour": "red"}
    assert wire.decode(edited(FRAME, later={"a": [1]}, blocks=[block])).cycle == 3


def blocks(**changes):
    return {"blocks": [{"rows": 6, "keys": 6, "end": 6} | changes]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"type": 7}, "type"),
        ({"type": "request_end"}, "request"),
        ({"type": "request_end", "request": None}, "request"),
        ({"previous": 3}, "previous"),
        ({"empty": -1}, "empty"),
        (blocks(signals=["a"]), "payload has 168 bytes.*need 176"),
        (blocks(signals=["a", "a"]), "one name"),
        ({"cycle": "3"}, "cycle"),
        ({"cycle": 2**64}, "cycle"),
        ({"seq": -1}, "seq"),
        ({"time": -1}, "time"),
        ({"time": float("nan")}, "header cannot be read"),
        ({"wall": 1e300}, "wall"),
        ({"heads": [3]}, "payload has 168 bytes.*need 252"),
        ({"heads": [1, 1]}, "1 layers have 2 head counts"),
        ({"heads": [3, -1], "layers": ["a", "b"]}, "heads"),
        ({"blocks": []}, "one block"),
        ({"window": 4}, "window of 4"),
        (blocks(rows=7), "7 rows on 6 keys"),
        (blocks(rows=0), "0 rows"),
        (blocks(end=5), "ends at token 5"),
        (blocks(tokens=["a"]), "6 rows have 1 tokens"),
    ],
)
def test_a_wrong_header_is_refused_with_its_cause(changes, cause):
    with pytest.raises(FrameError, match=cause):
        wire.decode(edited(FRAME, **changes))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (VERSION_1[:1], "2 parts"),
        ([b"", b""], "not a phi-monitor message"),
        ([b"PHI\x03{}", b""], "wire version 3"),
        ([b'PHI\x01{"type":"pulse","run":"\xff"}', b""], "cannot be read"),
        ([b'PHI\x01{"type":"pulse","x":' + b"[" * 100_000, b""], "cannot be read"),
    ],
)
def test_foreign_bytes_are_refused_with_their_cause(parts, cause):
    with pytest.raises(FrameError, match=cause):
        wire.decode(parts)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"window": 1025}, "limit of 1,024.*`window`"),
        ({"heads": [16_385]}, "limit of 16,384.*`layers`"),
        ({"heads": [300], "window": 1024, **blocks(rows=1, end=2000)}, "limit of 512 MiB"),
        ({"request": "x" * 257}, "257 characters, and the limit is 1 to 256"),
        ({"request": ""}, "0 characters"),
        (blocks(signals=[*map(str, range(65))]), "limit of 64"),
        ({"run": "x" * (8 << 20)}, "limit of 8 MiB"),
    ],
)
def test_each_limit_is_refused_from_the_header_alone(changes, cause):
    with pytest.raises(LimitError, match=cause):
        wire.decode([edited(FRAME, **changes)[0], b""])


@pytest.mark.parametrize(
    "frame",
    [
        replace(FRAME, heads=(3,)),
        replace(FRAME, blocks=(replace(FRAME.blocks[0], signals={"a": np.zeros(3)}),)),
        RequestEnd(**STAMP, request=None),
        replace(FRAME, time=float("nan")),
        replace(FRAME, scalars={"loss": object()}),
        replace(FRAME, stream="\udc80"),
        make_frame(random_maps(1, 4)[:, :, :2]),
    ],
)
def test_nothing_is_encoded_that_could_not_be_decoded(frame):
    with pytest.raises(FrameError):
        wire.encode(frame)


def test_the_doc_names_every_field():
    header = json.loads(VERSION_2[0][4:])
    assert set(header) == {"type", *Frame.__struct_fields__}
    kinds = Frame, RequestEnd, Pulse, Scalars, Event, Estimates, Estimate
    fields = {name for kind in kinds for name in kind.__struct_fields__} | set(header["blocks"][0])
    assert fields - set(re.findall(r"`(\w+)`", DOC)) == set()


@pytest.mark.parametrize("version", [1, 2])
def test_the_producer_in_the_doc_works_without_this_package(version):
    program = re.search(r"```python\n(.*?)```", DOC, re.DOTALL)[1]
    if version == 1:
        program = Path(__file__).with_name("version1_producer.txt").read_text()
    assert f"PHI\\x0{version}" in program
    assert not re.search(r"(import|from) monitor", program)
    endpoint = f"ipc://{settings().runtime_dir}/example"
    command = [sys.executable, "-c", program, endpoint]
    with Receiver(settings(), [endpoint]) as receiver, started(command) as process:
        messages = collect(receiver, is_last)
        assert process.wait() == 0
    frames = only(Frame, messages)
    assert [frame.cycle for frame in frames] == list(range(20))
    assert frames[0].blocks[0].rows[0, 3].tolist() == [0.25] * 4 + [0] * 4
    assert frames[0].blocks[0].sink[0, :2].tolist() == [1, 0.5]
    assert messages[-1].state == "ended"
