import io
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading

import pytest
from mcap.reader import NonSeekingReader, make_reader
from msgspec.structs import replace

import monitor
from monitor.config import with_overrides
from monitor.errors import RecordingError
from monitor.recording.format.codec import FRAMES, Topic
from monitor.recording.write import files, writer_thread
from monitor.recording.write.recorder import Recorder
from monitor.records import Event, Keyframe, Reading, Status
from tests.recording.making import SETTINGS, generation, only, record, small_chunks
from tests.support import make_frame, make_reading, random_maps, wait_for


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


@pytest.fixture
def events():
    return []


@pytest.fixture
def start(path, events):
    recorders = []

    def start(**options):
        recorders.append(Recorder(path, SETTINGS, emit=events.append, **options))
        return recorders[-1]

    yield start
    for recorder in recorders:
        recorder.close()


def cycles(path):
    return [reading.cycle for reading in monitor.open(path).readings()]


@pytest.mark.parametrize("reader", [make_reader, NonSeekingReader])
def test_the_standard_reader_opens_a_recording(path, reader):
    with small_chunks():
        live = record(path, generation())
    messages = reader(io.BytesIO(path.read_bytes()), validate_crcs=True).iter_messages("/readings")
    values = [json.loads(message.data)["phi"] for _, _, message in messages]
    assert values == [reading.phi for reading in only(Reading, live)]


def test_frames_details_and_small_records_never_share_a_chunk(path):
    record(path, generation())
    summary = make_reader(io.BytesIO(path.read_bytes())).get_summary()
    chunks = {frozenset(index.message_index_offsets) for index in summary.chunk_indexes}
    for apart in FRAMES, {Topic.DETAILS}:
        assert all(chunk <= apart or chunk.isdisjoint(apart) for chunk in chunks)
    assert summary.statistics.channel_message_counts[Topic.READINGS] == 60


def test_a_keyframe_comes_first_and_then_every_256_cycles(path):
    record(path, generation(520))
    keyframes = only(Keyframe, monitor.open(path).items(FRAMES))
    assert [keyframe.frame.cycle for keyframe in keyframes] == [0, 256, 512]


def test_the_file_is_private_and_holds_no_password(path):
    secrets = {"mqtt.password": "hunter2", "mqtt.url": "mqtt://me:hunter2@broker"}
    secrets |= {"alert.command": "notify --token hunter2", "name": "in-the-clear"}
    record(path, generation(3), with_overrides(SETTINGS, secrets))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    reader = make_reader(io.BytesIO(path.read_bytes()))
    texts = [path.read_bytes(), *(message.data for _, _, message in reader.iter_messages())]
    assert not any(b"hunter2" in text for text in texts)
    assert any(b"in-the-clear" in text for text in texts)


def test_an_existing_file_is_refused_at_once(path, start):
    path.write_text("precious")
    with pytest.raises(RecordingError, match=r"exists.*--force"):
        start()


def test_an_existing_part_is_refused_before_the_split_reaches_it(path, start):
    path.with_name("run.0007.mcap").write_text("precious")
    with pytest.raises(RecordingError, match=r"run\.0007\.mcap exists"):
        start(split_bytes=1000)


def test_a_missing_folder_is_refused_at_once(tmp_path):
    with pytest.raises(RecordingError, match=r"cannot record to .*No such file"):
        Recorder(tmp_path / "none" / "run.mcap", SETTINGS, emit=print)


def test_force_replaces_nothing_but_a_regular_file(path, start):
    os.mkfifo(path)
    with pytest.raises(RecordingError, match="not a regular file"):
        start(force=True)


def test_a_recorder_with_no_cycles_leaves_no_file(path, start):
    recorder = start()
    recorder.write(Status(run="", state="waiting"))
    recorder.close()
    assert list(path.parent.iterdir()) == []


def test_force_keeps_the_old_file_until_there_is_a_cycle(path, start):
    path.write_text("precious")
    event = Event(**make_reading().stamp(), kind="refused", message="wrong key")
    recorder = start(force=True)
    recorder.write(event)
    recorder.close()
    assert path.read_text() == "precious"
    recorder = start(force=True)
    recorder.write(event)
    recorder.write(make_reading())
    recorder.close()
    assert list(monitor.open(path).records()) == [event, make_reading()]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("split_bytes", [None, 10**9])
def test_force_replaces_every_part_of_a_recording_and_no_other_file(path, start, split_bytes):
    record(path, generation(), split_bytes=10_000)
    record(other := path.with_name("run.2024.mcap"), generation())
    before = set(path.parent.iterdir())
    start(force=True, split_bytes=split_bytes).close()
    assert set(path.parent.iterdir()) == before > {path, other}
    record(path, generation(5), force=True, split_bytes=split_bytes)
    assert set(path.parent.iterdir()) == {path, other}


def test_force_spares_the_finished_parts_of_a_recording_that_goes_on(path, start):
    recorder = start(split_bytes=1000, readings_only=True)
    for cycle in range(60):
        recorder.write(make_reading(cycle))
    wait_for(lambda: path.with_name("run.0003.mcap").exists())
    for name in path, path.with_name("run.0002.mcap"):
        with pytest.raises(RecordingError, match="another monitor"):
            Recorder(name, SETTINGS, force=True, emit=print)


def test_force_spares_a_recording_that_began_while_it_waited_for_a_cycle(path, start, events):
    late, early = start(force=True), start(split_bytes=1000, readings_only=True)
    for cycle in range(60):
        early.write(make_reading(cycle))
    wait_for(lambda: path.with_name("run.0003.mcap").exists())
    late.write(make_reading())
    assert "another monitor" in wait_for(lambda: events)[0].message
    early.close()
    assert len(list(monitor.open(*path.parent.iterdir()).readings())) == 60


@pytest.mark.parametrize("closed_at_once", [False, True])
def test_deleting_a_file_in_progress_stops_the_recording(path, start, events, closed_at_once):
    recorder = start()
    recorder.write(make_reading())
    wait_for(path.exists)
    path.unlink()
    if closed_at_once:
        recorder.close()
    (event,) = wait_for(lambda: events)
    assert (event.kind, event.severity, recorder.state) == ("recording_stopped", "error", None)
    assert f"{path} was deleted while it was being written" in event.message


def test_a_file_that_is_moved_goes_on_under_its_new_name(path, start, events):
    recorder = start()
    recorder.write(make_reading())
    wait_for(path.exists)
    moved = path.rename(path.with_name("kept.mcap"))
    wait_for(lambda: events)
    recorder.write(make_reading(1))
    recorder.close()
    assert ([event.kind for event in events], cycles(moved)) == (["recording_moved"], [0, 1])


def test_a_file_that_appears_meanwhile_is_not_replaced(path, start, events):
    recorder = start()
    path.write_text("precious")
    recorder.write(make_reading())
    assert "exists" in wait_for(lambda: events)[0].message
    assert (path.read_text(), list(path.parent.iterdir())) == ("precious", [path])


def test_a_file_in_progress_opens_shows_its_growth_and_cannot_be_forced(path, start):
    recorder = start()
    recorder.write(make_reading())
    wait_for(lambda: recorder.state.size)
    assert (recorder.state.size, recorder.state.growth > 0) == (path.stat().st_size, True)
    assert "still being recorded" in monitor.open(path).problems[0]
    assert cycles(path) == [0]
    with pytest.raises(RecordingError, match="another monitor"):
        start(force=True)
    recorder.close()
    assert recorder.state is None


def test_parts_come_out_near_the_size_asked_for(path, start):
    recorder = start(split_bytes=3_000_000)
    for cycle in range(150):
        frame = make_frame(random_maps(32, 64, seed=cycle), cycle)
        recorder.write(Keyframe(frame, {}) if recorder.needs_keyframe(frame.key) else frame)
    recorder.close()
    parts = monitor.open(*path.parent.iterdir()).parts
    assert len(parts) > 3
    assert all(2.4e6 < part.size < 3.6e6 for part in parts[:-1])


def test_writers_on_several_threads_lose_nothing(path, start):
    recorder = start()

    def write(stream):
        for cycle in range(500):
            recorder.write(make_reading(cycle, stream=stream))

    threads = [threading.Thread(target=write, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    recorder.close()
    assert sorted(cycles(path)) == sorted(4 * list(range(500)))


WRITER = """
import resource, sys, time
from monitor.config import Settings
from monitor.recording.write.recorder import Recorder
from tests.support import make_frame, make_reading, random_maps

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
recorder = Recorder(sys.argv[1], Settings(), emit=lambda event: print(event.message, flush=True))
for cycle in range(100_000):
    recorder.write(make_frame(random_maps(4, 16, seed=cycle), cycle))
    recorder.write(make_reading(cycle, tokens=16))
    if recorder.state is None:
        recorder.write(make_reading(cycle))
        recorder.close()
        break
    time.sleep(0.01)
"""


def test_a_killed_recorder_leaves_all_that_it_had_synced(path):
    with subprocess.Popen([sys.executable, "-c", WRITER, path, str(1 << 30)]) as writer:
        try:
            seen = wait_for(lambda: path.exists() and len(cycles(path)) > 80 and cycles(path))
        finally:
            writer.send_signal(signal.SIGKILL)
    after = cycles(path)
    assert after == list(range(len(after)))
    assert len(after) >= len(seen)
    assert "was cut short" in monitor.open(path).problems[0]
    assert monitor.open(path).maps(after[-1]).shape == (4, 16, 16)


def test_a_lone_reading_is_synced_to_the_disk_without_a_close(path, start, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.append(os.fstat(fd).st_size)))
    recorder = start()
    for cycle in range(2):
        recorder.write(make_reading(cycle))
        wait_for(lambda: path.exists() and cycle in cycles(path))  # noqa: B023
        wait_for(lambda: path.stat().st_size in synced)


def test_a_failed_write_stops_the_recording_and_leaves_it_readable(path):
    command = [sys.executable, "-c", WRITER, path, "200000"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"recording stopped: {path}: File too large. Measuring goes on.\n"
    assert done.stderr == ""
    assert cycles(path)[:3] == [0, 1, 2]


def test_a_nearly_full_disk_ends_the_file_cleanly(path, start, events, monkeypatch):
    recorder = start()
    full = shutil.disk_usage(path.parent)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    recorder.write(make_reading())
    (event,) = wait_for(lambda: events)
    assert (event.kind, event.severity, event.run) == ("recording_stopped", "error", "run")
    assert "the disk is nearly full (1 MB left)" in event.message
    recorder.write(make_reading(1))
    assert (recorder.state, monitor.open(path).cut_short, cycles(path)) == (None, False, [0])
    with pytest.raises(RecordingError, match="nearly full"):
        start(force=True)


def test_a_hung_disk_costs_maps_but_not_the_consumer(path, start, events, monkeypatch):
    monkeypatch.setattr(writer_thread, "BACKLOG_BYTES", 50_000)
    monkeypatch.setattr(writer_thread, "PATIENCE_SECONDS", 0.01)
    wakes, sync = threading.Event(), files.FileWriter.sync
    monkeypatch.setattr(files.FileWriter, "add_chunk", blocked(files.FileWriter.add_chunk, wakes))
    monkeypatch.setattr(files.FileWriter, "sync", blocked(sync, wakes))
    recorder, frame = start(), make_frame(random_maps(4, 32))
    recorder.write(Keyframe(frame, {}))
    for cycle in range(1, 30):
        recorder.write(replace(frame, cycle=cycle, seq=cycle))
        recorder.write(make_reading(cycle))
    assert [event.kind for event in events] == ["recording_behind"]
    assert recorder.needs_keyframe(frame.key)
    wakes.set()
    recorder.close()
    assert cycles(path) == list(range(1, 30))
    assert 1 < len(list(monitor.open(path).frames())) < 10


def blocked(method, wakes):
    return lambda *args: wakes.wait() and method(*args)


def test_a_run_that_sends_nothing_but_invalid_frames_is_split_too(path):
    frames = generation(200)
    for frame in frames:
        frame.blocks[0].rows[:] = -1
    record(path, frames, split_bytes=5_000)
    assert len(list(monitor.open(*path.parent.iterdir()).frames())) == 200
    assert path.with_name("run.0002.mcap").exists()
