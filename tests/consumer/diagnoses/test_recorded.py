"""Diagnoses and recordings: recomputing, keyframes and `--calibrate`."""

import pytest

import monitor
from monitor.consumer.engine import Engine
from monitor.recording.format.codec import Topic, encode
from monitor.records import Event, Reading
from monitor.replay.calibrate import normals
from tests.consumer.diagnoses.streams import Server, passage, scaled, training
from tests.recording.making import SETTINGS, as_json, only, record
from tests.replay.test_recompute import recompute
from tests.support import cli, json_lines


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("good") / "good.mcap"
    record(path, Server(None).messages(passage(0, 300)))
    return path


def test_recomputing_from_any_keyframe_gives_the_live_records(tmp_path):
    def change(step, maps):
        return scaled(maps, 6, 2 if step >= 270 else 1)

    live = record(tmp_path / "run.mcap", training(300, change, lambda step: [1.02**step] * 12))
    assert {event.kind for event in only(Event, live)} == {"shift", "logit_growth"}
    rest = [each for each in live if each.cycle >= 260]
    assert as_json(recompute(tmp_path / "run.mcap", start=260)) == as_json(rest)


def test_a_calibrated_run_is_judged_at_once_and_its_keyframes_hold_the_normal(good, tmp_path):
    path, engine = tmp_path / "run.mcap", Engine(SETTINGS, normals(good, SETTINGS))
    broken = scaled(passage(300, 340), slice(8, 12), 0.4)
    live = record(path, Server(None).messages(broken), engine=engine)
    (event,) = only(Event, live)
    assert (event.kind, event.layer) == ("shift", 4)
    assert event.cycle < 16
    assert not any(reading.learning for reading in only(Reading, live))
    rest = [each for each in only(Reading, live) if each.cycle >= 260]
    assert as_json(only(Reading, recompute(path, start=260))) == as_json(rest)
    for _, keyframe in monitor.open(path).runs[0].items({Topic.KEYFRAMES}):
        _, (_, _, state, window) = encode(keyframe)
        assert len(state) < len(window) / 5


def test_replay_holds_a_reconfigured_model_against_a_good_one(good, tmp_path):
    record(
        tmp_path / "run.mcap", Server(None).messages(scaled(passage(300, 100), slice(None), 0.5))
    )
    out = cli("replay", tmp_path / "run.mcap", "--calibrate", good, "--json").stdout
    (event,) = json_lines(out, "event")
    assert (event["kind"], event["severity"], event["layer"]) == ("shift", "warning", None)


def test_a_calibration_of_another_model_is_said_not_to_fit(good):
    records = Engine(SETTINGS, normals(good, SETTINGS)).process(training(3))
    assert [event.kind for event in only(Event, records)] == ["not_calibrated"]
    assert only(Reading, records)[-1].learning
