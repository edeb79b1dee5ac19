"""The disk is the user's: a recording stays within its bound, and gives way to other files."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.consumer.engine import Engine
from monitor.errors import RecordingError
from monitor.recording.write import allowance, writer_thread
from monitor.recording.write.allowance import Allowance, Keeping, Usage
from monitor.recording.write.recorder import Recorder
from monitor.records import Event, Keyframe, Reading, Scalars
from monitor.replay.recompute import RecomputeSource
from monitor.signals import SIGNALS
from tests.recording.making import SETTINGS, drain, generation, only, record, small_chunks
from tests.support import make_frame, make_reading, random_maps, wait_for

GB = 10**9


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def steps(count, events=()):
    for cycle in range(count):
        frame = make_frame(random_maps(4, 32, seed=cycle), cycle, sequence=cycle)
        yield frame
        if cycle in events:
            yield Event(**frame.stamp(), kind="document_leak", message="a leak")


def size_of(folder):
    return sum(each.stat().st_size for each in folder.iterdir())


@pytest.mark.parametrize(
    ("free", "asked", "bound"),
    [(8, None, 2), (400, None, 10), (400, 1, 1), (100, 50, 50), (20, 50, 15)],
)
def test_the_bound_is_a_quarter_of_the_free_space_and_10_gb_unless_asked(free, asked, bound):
    assert Allowance(free * GB, 0, asked and asked * GB).bound == bound * GB


def test_the_limit_falls_with_the_free_space_and_is_slow_to_rise(monkeypatch):
    now, room = 0.0, Allowance(40 * GB, 0, None)
    monkeypatch.setattr(allowance.time, "monotonic", lambda: now)
    usage = Usage(total=GB, maps=GB // 2)
    room.observe(39 * GB, GB)
    assert room.plan(usage).keeping == Keeping.ALL_MAPS
    room.observe(2 * GB, GB)
    room.observe(39 * GB, GB)
    assert room.plan(usage).keeping == Keeping.READINGS
    now += allowance.HOLD_SECONDS
    room.observe(39 * GB, GB)
    assert room.plan(usage).keeping == Keeping.ALL_MAPS


def test_maps_grow_sparse_but_stay_around_events_and_at_the_end(path):
    told = []
    live = only(Reading, record(path, steps(400, {250}), max_bytes=2_500_000, told=told))
    recording = monitor.open(path)
    kept = [frame.cycle for frame in recording.frames()]
    assert [each.cycle for each in recording.readings(detail=True) if each.detail] == [*range(400)]
    assert {*range(40), *range(248, 253), 399} <= set(kept)
    jumps = [after - before for before, after in pairwise(kept) if after - before > 1]
    assert jumps[0] == 3 < 30 < max(jumps)
    assert [(event.kind, event.severity) for event in told] == [("recording_thinned", "warning")]
    assert "of its 2.5 MB (--max-size)" in told[0].message

    again = only(Reading, drain(source := RecomputeSource(recording, SETTINGS, {})))
    source.close()
    assert [each.cycle for each in again] == kept
    assert [each.phi_ema for each in again] == [live[cycle].phi_ema for cycle in kept]
    assert [each.gap for each in again[1:]] == [b - a > 1 for a, b in pairwise(kept)]


def test_the_maps_that_generation_keeps_have_their_whole_windows(path):
    frames, told = generation(400), []
    record(whole := path.with_name("whole.mcap"), frames)
    record(path, frames, max_bytes=whole.stat().st_size + 40_000, told=told)
    recording, expected = monitor.open(path), list(monitor.open(whole).frames())
    kept = list(recording.frames())
    assert 100 < len(kept) < 400
    for frame in kept:
        assert np.array_equal(frame.blocks[0].rows, expected[frame.cycle].blocks[0].rows)


def test_a_diverged_run_is_thinned_too(path):
    frames, told = list(steps(300)), []
    for frame in frames[100:]:
        frame.blocks[0].rows[0, 0, 0] = np.nan
    record(path, frames, max_bytes=1_500_000, told=told)
    kept = {frame.cycle for frame in monitor.open(path).frames()}
    assert {99, 100, 101} <= kept
    assert len(kept) < 150


@pytest.mark.parametrize("split_bytes", [None, 40_000])
def test_maps_go_first_then_heads_and_the_bound_is_never_passed(path, split_bytes):
    told, options = [], {"max_bytes": 500_000, "split_bytes": split_bytes}
    record(path, steps(500, range(0, 500, 9)), told=told, **options)
    assert 400_000 < size_of(path.parent) <= 500_000
    stages = "ever more sparsely", "but no maps", "without maps or each head's", "reached its bound"
    assert [stage in each.message for stage, each in zip(stages, told, strict=True)] == [True] * 4
    recording = monitor.open(*path.parent.iterdir())
    cycles = [reading.cycle for reading in recording.readings()]
    assert (cycles, recording.problems) == (list(range(len(cycles))), [])
    assert list(recording.events())[-1].kind == "recording_stopped"


def test_a_frame_larger_than_the_bound_costs_no_reading(path):
    frames = [make_frame(random_maps(32, 64, seed=cycle), cycle) for cycle in range(3)]
    record(path, frames, max_bytes=150_000, told=(told := []))
    assert "no maps" in told[0].message
    assert len(list(monitor.open(path).readings())) == 3


def test_a_size_that_cannot_be_honoured_is_refused_or_named(path):
    with pytest.raises(RecordingError, match=r"at least 0\.1 MB"):
        Recorder(path, SETTINGS, max_bytes=10, emit=print)
    record(path, steps(1), max_bytes=10**18, told=(told := []))
    assert "no room for --max-size" in told[0].message


def test_it_backs_off_while_something_else_fills_the_disk(path, monkeypatch):
    others, real = 0, shutil.disk_usage(path.parent)

    def disk_usage(folder):
        return real._replace(total=10**7, free=10**7 - others - size_of(path.parent))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    monkeypatch.setattr(writer_thread, "SYNC_SECONDS", 0.05)
    events, frames = [], steps(10**6)
    recorder = Recorder(path, SETTINGS, emit=events.append)

    def step():
        recorder.write(Keyframe(frame := next(frames), {}))
        recorder.write(make_reading(frame.cycle))
        return events

    for _ in range(60):
        step()
    assert not events
    others = 8_000_000
    assert "something else is filling the disk" in wait_for(step)[0].message
    for _ in range(300):
        step()
    recorder.close()
    assert size_of(path.parent) < 600_000
    assert len(list(monitor.open(path).readings())) == next(frames).cycle


def test_three_days_of_smollm2_fit_the_default_with_every_reading_and_head(path):
    """At a micro-batch a second each reading has chunks of its own, and its loss a third."""
    shape = {"layers": tuple(f"model.layers.{n}.self_attn" for n in range(30)), "heads": (9,) * 30}
    frame = make_frame(random_maps(270, 64), tokens=(" token",) * 64, **shape)
    (first,) = only(Reading, Engine(SETTINGS).step(frame))
    random, recorder = np.random.default_rng(0), Recorder(path, SETTINGS, emit=print)
    with small_chunks(1, page_rows=2048):
        for cycle in range(50):
            per_head = {name: random.random(270, np.float32) for name in SIGNALS}
            reading = replace(first, cycle=cycle, detail=replace(first.detail, per_head=per_head))
            recorder.write(reading)
            recorder.write(Scalars(**reading.stamp(), step=cycle, values={"loss": 2.5, "lr": 0.1}))
        recorder.close()
    readings = 3 * 86_400 * path.stat().st_size // 50
    room = Allowance(100 * GB, 0, None)
    most_maps = next(
        n for n in range(0, GB * 10, 10**7) if room.plan(Usage(n, n)).keeping < Keeping.SOME_MAPS
    )
    assert room.plan(Usage(readings + most_maps, most_maps)).keeping == Keeping.HEADS
