"""Whatever happens to a file, each intact chunk comes back, and no corrupt value does."""

import io
import random
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

import monitor
from monitor.errors import RecordingError
from monitor.recording import Recording
from monitor.recording.format import codec
from monitor.recording.format.codec import Topic, stored_settings
from monitor.records import Reading
from monitor.replay.recompute import RecomputeSource
from tests.recording.making import SETTINGS, drain, generation, only, record, small_chunks

EVERYTHING = set(Topic) - {Topic.SETTINGS}


class Chunk(NamedTuple):
    start: int
    stop: int
    messages: set


class Original(NamedTuple):
    data: bytes
    chunks: list

    def messages_outside(self, start, stop):
        intact = (each for each in self.chunks if each.stop <= start or stop <= each.start)
        return set().union(*(chunk.messages for chunk in intact))

    @property
    def messages(self):
        return self.messages_outside(0, 0)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A file, and what each of its chunks holds according to the standard reader."""
    path = tmp_path_factory.mktemp("damage") / "run.mcap"
    with small_chunks(page_rows=8):
        record(path, generation(24))
    data = path.read_bytes()
    reader, chunks = make_reader(io.BytesIO(data), validate_crcs=True), []
    stored = [message for _, _, message in reader.iter_messages()]
    for index in reader.get_summary().chunk_indexes:
        messages = {
            (message.channel_id, message.data)
            for message in stored
            if message.channel_id in EVERYTHING & index.message_index_offsets.keys()
            and index.message_start_time <= message.log_time <= index.message_end_time
        }
        start = index.chunk_start_offset
        chunks.append(Chunk(start, start + index.chunk_length, messages))
    assert len(chunks) > 15
    return Original(data, chunks)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "hurt.mcap").write_bytes(data)
        recording = Recording([tmp_path / "hurt.mcap"], tell=lambda problem: None)
        encoded = map(codec.encode, recording.items(EVERYTHING))
        gapless = b'"gap":true', b'"gap":false'  # The reader marks where readings were lost.
        return recording, {(topic, b"".join(parts).replace(*gapless)) for topic, parts in encoded}

    return read


def every_kind_of_offset(original, count):
    """Each byte of a chunk's header and of the footer, the edges of all chunks, and some others."""
    chunk, size = original.chunks[5], len(original.data)
    edges = {edge + step for each in original.chunks for edge in each[:2] for step in (-1, 0, 1)}
    chosen = edges | {*range(chunk.start, chunk.start + 64), *range(size - 40, size)}
    return sorted(chosen | set(random.Random(0).sample(range(size), count)))


@pytest.mark.parametrize("tail", [b"", bytes(70_000)], ids=["cut", "zero-filled"])
def test_a_cut_file_gives_each_whole_chunk_and_says_it_was_cut(original, read, tail):
    for cut in every_kind_of_offset(original, 120):
        if cut < original.chunks[0].stop:
            with pytest.raises(RecordingError, match="nothing in it can be read"):
                read(original.data[:cut] + tail)
            continue
        recording, messages = read(original.data[:cut] + tail)
        assert original.messages_outside(cut, len(original.data)) <= messages <= original.messages
        assert recording.cut_short
        assert ["was cut short" in problem for problem in recording.problems] == [True], cut


@pytest.mark.parametrize("finished", [True, False], ids=["finished", "cut short too"])
def test_a_flipped_bit_costs_at_most_its_own_chunk(original, read, finished):
    whole = original.data if finished else original.data[: original.chunks[-1].stop]
    offsets = {*every_kind_of_offset(original, 120), *range(60)}
    for offset in sorted(each for each in offsets if each < len(whole)):
        data = bytearray(whole)
        data[offset] ^= 1 << offset % 8
        recording, messages = read(data)
        assert original.messages_outside(offset, offset + 1) <= messages <= original.messages
        assert messages == original.messages or recording.problems, offset


def test_a_zeroed_sector_costs_only_the_chunks_in_it(original, read):
    for start in range(0, len(original.data) - 512, 512):
        data = bytearray(original.data)
        data[start : start + 512] = bytes(512)
        _, messages = read(data)
        assert original.messages_outside(start, start + 512) <= messages <= original.messages


def test_a_file_that_has_lost_both_ends_gives_what_lies_between(original, read):
    start, stop = original.chunks[1].start, original.chunks[3].stop
    recording, messages = read(bytes(start) + original.data[start:stop])
    assert messages == original.messages_outside(stop, len(original.data))
    assert "has lost its settings" in recording.problems[0]


def without(original, topic, number):
    chunk = [each for each in original.chunks if topic in dict(each.messages)][number]
    return original.data[: chunk.stop - 9] + b"bit rot!!" + original.data[chunk.stop :]


def test_lost_readings_show_as_a_gap(original, read):
    recording, _ = read(without(original, Topic.READINGS, 1))
    readings = list(recording.readings())
    jumps = [new.cycle for old, new in pairwise(readings) if new.cycle > old.cycle + 1]
    assert [reading.cycle for reading in readings if reading.gap] == jumps != []
    assert "is damaged near byte" in recording.problems[0]


def test_a_window_that_lost_rows_is_withheld_rather_than_wrong(original, read):
    intact, _ = read(original.data)
    expected = [intact.maps(cycle) for cycle in range(24)]
    recording, _ = read(without(original, Topic.FRAMES, 1))
    windows = [recording.runs[0].window(recording.streams[0], cycle, None) for cycle in range(24)]
    assert None in windows
    assert windows[-1] is not None
    for window, maps in zip(windows, expected, strict=True):
        assert window is None or np.array_equal(window.rows, maps)


def rewrite(source, change=lambda data: data):
    """The same messages through the standard writer, which mixes channels and moves the index."""
    reader, out = make_reader(io.BytesIO(source)), io.BytesIO()
    writer = Writer(out, chunk_size=5000)
    writer.start("phi-monitor")
    for channel in reader.get_summary().channels.values():
        writer.register_channel(channel.topic, channel.message_encoding, 0)
    for _, _, each in reader.iter_messages():
        writer.add_message(each.channel_id, each.log_time, change(each.data), each.publish_time)
    for page in reader.iter_attachments():
        writer.add_attachment(0, 0, page.name, page.media_type, page.data)
    writer.finish()
    return out.getvalue()


def test_a_file_from_a_standard_writer_reads_the_same(original, read):
    recording, messages = read(rewrite(original.data))
    assert (messages, recording.problems) == (original.messages, [])
    assert recording.maps(20).shape == (4, 8, 8)


def test_a_newer_format_is_named(original, read):
    newer = rewrite(original.data, lambda data: data.replace(b'"format":2,"id"', b'"format":3,"x"'))
    with pytest.raises(RecordingError, match=r"format 3, which is newer.*upgrade"):
        read(newer)


@pytest.mark.parametrize("unknown", [b'"retired":0.02,', b'"smoothing.novelty":[1],'])
def test_settings_that_have_gone_or_are_yet_to_come_are_ignored(original, read, unknown):
    other = rewrite(original.data, lambda data: data.replace(b'"theme":', unknown + b'"theme":'))
    expected = read(original.data)[0].settings
    recording, _ = read(other)
    assert len(recording.parts[0].manifest.settings) == len(stored_settings(SETTINGS)) + 1
    assert (recording.settings, recording.problems) == (expected, [])
    with closing(RecomputeSource(recording, SETTINGS, {})) as source:
        assert len(only(Reading, drain(source))) == 24


def test_another_programs_mcap_is_named(read):
    out = io.BytesIO()
    writer = Writer(out)
    writer.start("ros2")
    writer.add_message(writer.register_channel("/imu", "json", 0), 1, b'{"format": 7}', 1)
    writer.finish()
    with pytest.raises(RecordingError, match="an MCAP file, but not a phi-monitor recording"):
        read(out.getvalue())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"cycle,phi\n0,0.3\n", "not a phi-monitor recording"),
        (bytes(100_000), "not a phi-monitor recording"),
    ],
    ids=["empty", "text", "zeros"],
)
def test_a_foreign_file_is_named(read, data, cause):
    with pytest.raises(RecordingError, match=cause):
        read(data)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(RecordingError, match="No such file"):
        monitor.open(tmp_path / "none.mcap")
    with pytest.raises(RecordingError, match="not a regular file"):
        monitor.open(tmp_path)
