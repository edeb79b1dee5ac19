import numpy as np
import pytest

from monitor import recording
from monitor.analysis import subject as limits
from monitor.analysis.inputs.arrays import from_maps
from monitor.analysis.inputs.gathering import MOST_STREAMS, from_recording, shuffled_phi
from monitor.config import Settings
from monitor.errors import InputError, RecordingError
from monitor.measures.attention.integration import phi
from monitor.records import Level, Transition
from tests.analysis.runs import (
    frames_of,
    head_series,
    quietly,
    readings_of,
    record,
    record_measured,
    sharpening,
)
from tests.recording.making import generation, serving
from tests.support import decode_frames, make_frame, make_reading, random_maps

MAPS = sharpening(60)


def subjects(path, stream=None):
    return from_recording(recording.Recording([path], tell=print), stream, quietly)


def test_a_transition_shows_its_head_far_from_the_others(tmp_path):
    (subject,) = subjects(record_measured(tmp_path / "run.mcap", frames_of(MAPS)))
    transition, (mean, deviation) = subject.level_changes[0]
    leader = transition.heads[0]
    assert (leader.layer, leader.head) == (1, 1)
    assert leader.change > mean + 1.5 * deviation > mean
    assert np.argmax(subject.head_means["phi"]) == 4
    assert len(subject.shuffled) == 16


def test_a_recording_without_maps_gives_all_but_the_shuffled_baseline(tmp_path):
    (whole,) = subjects(record_measured(tmp_path / "a.mcap", frames_of(MAPS)))
    (light,) = subjects(record_measured(tmp_path / "b.mcap", frames_of(MAPS), readings_only=True))
    assert light.traces.parts.equal(whole.traces.parts)
    assert not light.shuffled


def test_warming_readings_are_charted_but_not_measured(tmp_path):
    frames = decode_frames(random_maps(2, 30), window=8)
    (subject,) = subjects(record_measured(tmp_path / "run.mcap", frames))
    assert (len(subject.curve), len(subject.traces.whole)) == (30, 23)
    assert "7 readings taken while the window was filling" in subject.notes[0]


def test_streams_and_restarts_are_kept_apart_and_the_longest_are_shown(tmp_path):
    readings = [
        make_reading(cycle, stream="eval" if start else "train", producer=f"p{start}")
        for start in range(MOST_STREAMS + 2)
        for cycle in range(20 - start)
    ]
    path = record(tmp_path / "run.mcap", readings)
    found = subjects(path)
    assert [each.samples for each in found] == list(range(20, 20 - MOST_STREAMS, -1))
    assert [each.title for each in found[:3]] == [
        "run / train",
        "run / eval",
        "run / eval, start 2",
    ]
    assert "8 longest of 10" in found[0].notes[-1]
    assert [each.title for each in subjects(path, "train")] == ["run / train"]


def test_a_long_run_is_measured_on_stretches_and_its_chart_keeps_a_spike(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SAMPLES", 1024)
    heads = head_series(5000)
    heads[..., 700] = 0.99
    (subject,) = subjects(record(tmp_path / "run.mcap", readings_of(heads)))
    assert subject.traces.segments.bincount().tolist() == [256] * 4
    np.testing.assert_allclose(subject.traces.whole[-256:], heads.mean((0, 1))[-256:], atol=1e-6)
    assert (subject.samples, len(subject.curve)) == (5000, 1000)
    assert max(point.high for point in subject.curve) == pytest.approx(0.99)


def test_of_many_transitions_the_first_and_the_last_are_kept(tmp_path):
    change = {"before": Level.MINIMAL, "after": Level.FULL, "phi_ema": 0.6}
    readings = [make_reading(cycle) for cycle in range(50)]
    items = [item for each in readings for item in (each, Transition(**each.stamp(), **change))]
    (subject,) = subjects(record(tmp_path / "run.mcap", items))
    assert [each.transition.cycle for each in subject.level_changes] == [*range(6), *range(44, 50)]
    assert subject.transitions == 50


def test_a_recording_cut_short_gives_what_it_holds_and_says_so(tmp_path):
    path = record(tmp_path / "run.mcap", readings_of(head_series(100)))
    path.write_bytes(path.read_bytes()[:-200])
    (subject,) = subjects(path)
    assert subject.samples == 100
    assert "cut short" in subject.notes[-1]


def test_a_recording_without_readings_is_an_error(tmp_path):
    with pytest.raises(RecordingError, match="no readings"):
        subjects(record_measured(tmp_path / "run.mcap", frames_of(-MAPS[:2])))


def test_shuffling_keys_leaves_random_attention_alike_and_breaks_modules():
    def both(maps):
        return phi(maps).value.item(), shuffled_phi(make_frame(maps).blocks[0], "mip")

    real, shuffled = both(random_maps(64, 16))
    assert shuffled == pytest.approx(real, abs=0.03)
    real, shuffled = both(np.kron(np.eye(2), random_maps(8, 8, causal=False)))
    assert real < 0.01 < 0.3 < shuffled


@pytest.fixture
def read_array(tmp_path):
    def read(array, **settings):
        np.save(tmp_path / "maps.npy", array)
        return from_maps(tmp_path / "maps.npy", Settings(device="cpu", **settings), quietly)

    return read


def test_an_array_of_maps_reads_as_its_recording_does(tmp_path, read_array):
    (recorded,) = subjects(record_measured(tmp_path / "run.mcap", frames_of(MAPS)))
    assert read_array(np.asfortranarray(MAPS, ">f8")).curve == recorded.curve


@pytest.mark.parametrize("maps", [MAPS[-1, 1, 1], MAPS[-1, 1], MAPS[-1:, 1]], ids=np.shape)
def test_one_pass_reads_its_phi(read_array, maps):
    assert read_array(maps).mean == pytest.approx(phi(maps).value.item(), abs=2e-3)


def test_a_window_takes_the_last_tokens(read_array):
    expected = phi(MAPS[0, 0, :, -8:, -8:]).value.item()
    assert read_array(MAPS[0, 0], window=8).mean == pytest.approx(expected, abs=2e-3)


def test_a_bad_cycle_is_a_gap(read_array):
    maps = MAPS[:10].copy()
    maps[4] = np.nan
    subject = read_array(maps)
    assert subject.traces.segments.bincount().tolist() == [4, 5]
    assert "1 invalid" in " ".join(subject.notes)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"pickled": 1}]), "not a whole NPY array of numbers"),
        (np.array([["a"]]), "not real numbers"),
        (np.zeros((100, 3)), "save series as CSV"),
        (np.zeros((0, 4, 4)), r"shape \[0, 4, 4\]"),
        (MAPS * 1e9, "softmax"),
        (np.eye(1025, dtype=bool), "past the limit"),
    ],
)
def test_an_array_that_is_not_attention_gets_its_cause(read_array, array, cause):
    with pytest.raises(InputError, match=cause):
        read_array(array)


def test_interleaved_requests_are_each_one_stretch_with_their_own_heads_history(tmp_path):
    (both,) = subjects(record_measured(tmp_path / "both.mcap", serving([50, 50])))
    alone = [
        subjects(record_measured(tmp_path / f"{seed}.mcap", generation(50, seed=seed)))[0]
        for seed in range(2)
    ]
    assert both.traces.segments.tolist() == [0] * 43 + [1] * 43
    assert both.traces.whole.tolist() == [phi for one in alone for phi in one.traces.whole.tolist()]
    assert both.level_changes
    assert {each.usual for each in both.level_changes} == {
        s.usual for one in alone for s in one.level_changes
    }
    assert both.shuffled
    assert any("requests are pooled" in note for note in both.notes)
