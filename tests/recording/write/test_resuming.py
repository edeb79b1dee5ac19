"""`--resume`: one command line serves a job however often it is started."""

import json

import pandas
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import monitor
from monitor.analysis.inputs.gathering import from_recording
from monitor.cli import main
from monitor.config import with_overrides
from monitor.consumer.engine import Engine
from monitor.consumer.loop import Loop
from monitor.errors import RecordingError
from monitor.recording.write.recorder import Recorder
from monitor.records import Event, Pulse, Reading, Scalars
from monitor.replay.recompute import RecomputeSource
from tests.recording.making import SETTINGS, Backlog, brief, drain, only
from tests.support import cli, make_frame, random_maps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def job(producer, steps, *, logged=False, **fields):
    """A new process that trains `steps`. If they are `logged`, they come after their frames."""
    for cycle, step in enumerate(steps):
        frame = make_frame(random_maps(2, 8, seed=step), cycle, producer=producer, **fields)
        yield frame if logged else replace(frame, step=step)
        yield Scalars(**frame.stamp(), step=step, values={"loss": 1 / (1 + step)})


def watch(path, messages, settings=SETTINGS, **options):
    """Record as a live monitor does, and return what it shows."""
    shown = []
    loop = Loop(Engine(replace(settings, max_latency=1e6)), shown.append)
    loop.engine.recorder = Recorder(path, settings, resume=True, emit=loop.post, **options)
    loop.resumption = loop.engine.recorder.resumption
    loop.turn(Backlog(messages))
    loop.close()
    return shown


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("logged", [False, True])
def test_attempts_are_one_stream_whose_redone_steps_are_flagged(path, logged):
    watch(path, job("a", range(8), logged=logged))
    first = path.read_bytes()
    watch(path, job("b", range(5, 7), logged=logged, run="run-2"))
    shown = watch(path, job("c", range(5, 10), logged=logged))
    assert path.read_bytes() == first
    assert "had reached step 7, and redoes from step 5" in only(Event, shown)[-1].message

    recording = monitor.open(path)
    assert (recording.streams, recording.problems) == ([("run", "decoder", "a")], [])
    table = pandas.DataFrame(recording.rows())
    assert table["cycle"].tolist() == list(range(15))
    assert table["time"].is_monotonic_increasing
    assert table["step"][table["redone"]].tolist() == [5, 6, 5, 6, 7]
    assert table["step"][~table["redone"]].tolist() == list(range(10))
    assert table["cycle"][table["gap"]].tolist() == [8, 10]
    assert table["loss"].tolist() == (1 / (1 + table["step"])).tolist()
    assert (recording.maps(10) == recording.maps(5)).all()

    text = run("info", path)
    assert "0 to 9; redone: 5 to 6, 5 to 7" in text
    assert "10 of 10 steps (100%)" in text


def test_a_resumed_recording_recomputes_replays_and_analyses_as_one(path):
    watch(path, job("a", range(6)))
    live = only(Reading, watch(path, job("b", range(4, 9))))
    assert [(each.cycle, each.redone) for each in live[:3]] == [(6, True), (7, True), (8, False)]
    stored = [replace(each, scalars={}) for each in monitor.open(path).readings()]
    for changes in {}, {"levels.hold": 2}:
        source = RecomputeSource(monitor.open(path), SETTINGS, changes)
        again = only(Reading, brief(drain(source)))
        source.close()
        assert [(each.phi_ema, each.redone, each.gap) for each in again] == [
            (each.phi_ema, each.redone, each.gap) for each in stored
        ]
    assert cli("replay", path, "--json").stdout.count('"redone":true') == 2
    (report,) = run("analyze", path, "--json").splitlines()
    assert "2 readings of steps that it redid" in report
    (subject,) = from_recording(monitor.open(path), None, lambda share: None)
    assert subject.traces.segments.tolist() == [0] * 6 + [1] * 5


def test_each_rank_continues_its_own_stream_after_a_crash(path):
    ranks = {"a": "rank0/decoder", "b": "rank1/decoder"}
    watch(path, [m for name, stream in ranks.items() for m in job(name, range(3), stream=stream)])
    path.write_bytes(path.read_bytes()[:-100])
    again = {"d": "rank1/decoder", "c": "rank0/decoder"}
    watch(path, [m for name, stream in again.items() for m in job(name, [3], stream=stream)])
    extents = monitor.open(path).extents
    assert extents == {("run", stream, name): (0, 3, 4) for name, stream in ranks.items()}


def test_a_restarted_monitor_goes_on_with_the_cycles_of_the_same_process(path):
    messages = list(job("a", range(10)))
    watch(path, messages[:6])
    watch(path, messages[12:])
    assert [each.cycle for each in monitor.open(path).readings()] == [0, 1, 2, 6, 7, 8, 9]


def test_lost_frames_are_summed_over_the_attempts(path):
    for name, sent in ("a", 5), ("b", 7):
        end = Pulse(run="run", producer=name, time=9.0, state="ended", sent={"decoder": sent})
        watch(path, [*job(name, range(3)), end])
    (stream,) = json.loads(run("info", path, "--json"))["streams"]
    assert stream["dropped"] == 2 + 4


def test_the_bound_covers_every_attempt(path):
    for name in "abcd":
        watch(path, job(name, range(40)), max_bytes=100_000, split_bytes=30_000)
    assert sum(each.stat().st_size for each in path.parent.iterdir()) <= 100_000
    assert len(list(monitor.open(path).readings())) > 40


def test_what_cannot_be_continued_is_refused_and_left_alone(path):
    path.write_text("precious")
    with pytest.raises(RecordingError, match="not a recording that can be resumed"):
        watch(path, [])
    path.unlink()
    watch(path, job("a", range(2)))
    with pytest.raises(RecordingError, match=r"measured with method=mip.*resumed with nct"):
        watch(path, [], with_overrides(SETTINGS, {"method": "nct"}))
    with pytest.raises(RecordingError, match="choose one"):
        watch(path, [], force=True)
    path.with_name("run.0002.mcap").write_text("precious")
    with pytest.raises(RecordingError, match=r"run\.0002\.mcap is in the way"):
        watch(path, [])
