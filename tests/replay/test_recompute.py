import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.config import with_overrides
from monitor.consumer.engine import Engine
from monitor.errors import ConfigError, DeviceError, RecordingError
from monitor.records import Estimates, Event, Mark, Reading, Scalars, StreamKey, Transition
from monitor.replay.recompute import RecomputeSource
from tests.recording.making import SETTINGS, as_json, drain, generation, only, record, training
from tests.support import wait_for

KEY = StreamKey("run", "decoder", "p0")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def recompute(*paths, changes=(), start=None):
    source = RecomputeSource(monitor.open(*paths), SETTINGS, dict(changes), start, detail=True)
    try:
        return drain(source)
    finally:
        source.close()


def test_it_gives_the_live_records_exactly_under_the_recorded_settings(path):
    recorded = {"window": 6, "smoothing.alpha": 0.3, "levels.moderate": 0.2}
    live = record(path, generation(300), with_overrides(SETTINGS, recorded))
    assert only(Transition, live)
    assert as_json(recompute(path)) == as_json(live)


def test_dropped_and_invalid_frames_come_out_as_they_did_live(path):
    frames = generation()
    for invalid in 0, 20:
        frames[invalid].blocks[0].rows[0] = np.nan
    live = record(path, frames[:40] + frames[43:])
    assert [event.cycle for event in only(Event, live) if event.kind == "invalid_frame"] == [0, 20]
    assert as_json(recompute(path)) == as_json(live)


def test_frames_that_were_never_decoded_are_counted_as_they_were_live(path):
    messages = generation()
    stamp = replace(messages[20], stream="", cycle=0).stamp()
    messages[20] = Event(**stamp, kind="invalid_frame", message="cut short")
    live = record(path, messages)
    assert (only(Reading, live)[-1].invalid, only(Reading, live)[-1].dropped) == (1, 0)
    assert as_json(recompute(path)) == as_json(live)


def test_a_recording_begun_midway_is_exact(path):
    frames, engine = generation(), Engine(SETTINGS)
    engine.process(frames[:21])
    live = record(path, frames[21:], engine=engine)
    assert as_json(recompute(path)) == as_json(live)


def test_each_file_of_a_split_is_exact_alone_and_so_are_all_together(path):
    pairs = zip(generation(80), generation(80, seed=1, stream="encoder"), strict=True)
    live = record(path, [frame for pair in pairs for frame in pair], split_bytes=30_000)
    parts = [part.path for part in monitor.open(*path.parent.iterdir()).parts]
    assert len(parts) > 2
    assert as_json(each for part in parts for each in recompute(part)) == as_json(live)
    assert as_json(recompute(*parts)) == as_json(live)


@pytest.mark.parametrize("unsent", [0, 10])
def test_a_watcher_that_left_and_joined_again_is_exact_but_for_the_gap(tmp_path, unsent):
    frames = generation()
    before = record(tmp_path / "a", frames[:20])
    first, *rest = record(tmp_path / "b", [replace(f, seq=f.seq - unsent) for f in frames[30:]])
    live = [*before, replace(first, gap=True), *rest]
    assert as_json(recompute(tmp_path / "a", tmp_path / "b")) == as_json(live)


def test_start_is_exact_without_measuring_from_the_beginning(path, monkeypatch):
    live, step, steps = record(path, generation(300)), Engine.step, []
    monkeypatch.setattr(Engine, "step", lambda *args: steps.append(1) or step(*args))
    assert as_json(recompute(path, start=280)) == as_json(
        each for each in live if each.cycle >= 280
    )
    assert len(steps) == 300 - 256


def test_cycles_that_were_skipped_live_are_measured(path):
    record(path, generation(), skip=range(10, 50))
    assert as_json(recompute(path)) == as_json(Engine(SETTINGS).process(generation()))


@pytest.mark.parametrize(
    "changes",
    [{"method": "nct"}, {"window": 5}, {"smoothing.kind": "nct"}, {"levels.moderate": 0.05}],
    ids=str,
)
def test_other_settings_give_what_a_live_monitor_with_them_would(path, changes):
    live = record(path, generation())
    expected = Engine(with_overrides(SETTINGS, changes)).process(generation())
    assert as_json(recompute(path, changes=changes)) == as_json(expected) != as_json(live)


def test_other_settings_do_not_inherit_the_recorded_smoothing(path):
    frames, engine = generation(), Engine(SETTINGS)
    engine.process(frames[:21])
    record(path, frames[21:], engine=engine)
    first = recompute(path, changes={"method": "nct"})[0]
    assert (first.phi_ema, first.dphi_dt, first.tokens) == (first.phi, None, 8)


def test_marks_scalars_and_the_producers_news_are_kept_but_stale_estimates_are_not(path):
    messages = list(training(3))
    stamp = messages[-1].stamp()
    kept = [
        Mark(**stamp, label="here"),
        Event(**stamp, kind="capture_off", message="why"),
        Estimates(**stamp, kind="probe", rows=()),
    ]
    record(path, [*messages, *kept, Estimates(**stamp, kind="dynamics", rows=())])
    records = recompute(path, changes={"method": "nct"})
    assert (only(Scalars, records), records[-3:]) == (messages[1::2], kept)


def test_the_dashboard_can_seek_and_inspect_the_new_readings(path):
    record(path, generation())
    source = RecomputeSource(monitor.open(path), SETTINGS, {"window": 5})
    readings = only(Reading, drain(source))
    assert (source.extent(KEY), source.settings.window, readings[0].detail) == ((0, 59), 5, None)
    source.seek(KEY, 50)
    assert only(Reading, drain(source)) == readings[50:]
    assert source.details(KEY, 30, 31)[31].tokens == source.maps(KEY, 31).tokens
    assert source.maps(KEY, 31).rows.shape == (4, 5, 5)
    source.close()


def test_a_window_larger_than_was_captured_is_refused(path):
    record(path, generation(20), replace(SETTINGS, window=4))
    assert only(Reading, recompute(path, changes={"window": 8}))[-1].tokens == 8
    with pytest.raises(ConfigError, match=r"windows of 8 tokens.*choose 8 or fewer"):
        recompute(path, changes={"window": 9})


def test_a_readings_only_file_is_refused(path):
    record(path, generation(3), readings_only=True)
    with pytest.raises(RecordingError, match=r"no attention maps.*--record-readings-only"):
        recompute(path)


def test_a_missing_device_is_refused_before_anything_is_shown(path):
    record(path, generation(3))
    with pytest.raises(DeviceError):
        RecomputeSource(monitor.open(path), replace(SETTINGS, device="cuda:99"), {})


def test_a_fault_while_measuring_reaches_whoever_polls(path):
    record(path, generation(3))
    recording = monitor.open(path)
    path.unlink()
    source = RecomputeSource(recording, SETTINGS, {})
    with pytest.raises(RecordingError, match="No such file"):
        drain(source)
    source.close()


def test_closing_does_not_wait_for_the_rest_of_the_recording(path, monkeypatch):
    record(path, generation())
    steps, step = [], Engine.step

    def step_once_closing(*arguments):
        steps.append(wait_for(lambda: sources and sources[0]._closing.is_set()))
        return step(*arguments)

    monkeypatch.setattr(Engine, "step", step_once_closing)
    sources = []
    sources.append(RecomputeSource(monitor.open(path), SETTINGS, {}))
    sources[0].close()
    assert len(steps) <= 1
