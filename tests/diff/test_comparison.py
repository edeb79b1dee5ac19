import itertools

import numpy as np
import pytest
from msgspec.structs import replace

import monitor
from monitor.config import Settings
from monitor.diff import statistics
from monitor.diff.alignment import pair_streams
from monitor.diff.comparison import compare
from monitor.diff.series import read_series
from monitor.errors import InputError
from monitor.recording.read.selection import Selection
from monitor.window import Assembler
from tests.diff.runs import generation, save, training


@pytest.fixture
def diff(tmp_path):
    numbers = itertools.count()

    def compared(first, second, tolerance=1.0, **options):
        paths = [
            save(tmp_path / f"{next(numbers)}.mcap", first),
            save(tmp_path / f"{next(numbers)}.mcap", second, **options),
        ]
        a, b = (read_series(Selection(monitor.open(path))) for path in paths)
        with a as ours, b as theirs:
            [pair] = pair_streams(ours, theirs)
            return compare(*pair, tolerance)

    return compared


def whole_frames(frames):
    return list(map(Assembler().add, frames))


def heads(comparison):
    return [(each.layer, each.head) for each in comparison.differences]


def test_the_same_run_twice_does_not_differ_at_all(diff):
    comparison = diff(training(20), training(20))
    assert (comparison.differences, comparison.by, comparison.pairs) == ([], "step", 20)
    assert not comparison.change.any()


@pytest.mark.parametrize("steps", [3, 12, 60])
def test_other_batches_through_the_same_heads_are_alike(diff, steps):
    comparison = diff(training(steps), training(steps, seed=1))
    assert comparison.differences == []
    assert comparison.other_text.step == 0


@pytest.mark.parametrize(("seed", "slack"), [(0, 0), (1, 2)], ids=["same batches", "others"])
def test_a_broken_head_is_named_by_its_number_on_screen_with_the_step_it_broke(diff, seed, slack):
    comparison = diff(training(), training(seed=seed, broken=range(35, 60)))
    assert heads(comparison) == [(7, 1)]
    [found] = comparison.differences
    assert abs(found.step - 35) <= slack
    assert (found.change > 0) == (found.b > found.a)


def test_a_fault_that_passes_is_found_though_the_rest_of_the_run_is_alike(diff):
    [found] = diff(training(), training(broken=range(20, 24))).differences
    assert (found.head, found.step) == (1, 20)


def test_a_larger_tolerance_lets_a_change_pass(diff):
    assert diff(training(20), training(20, broken=range(20)), tolerance=1000).differences == []


def test_runs_pair_by_step_wherever_they_start_and_end(diff):
    comparison = diff(training(30), training(30, first_step=18))
    assert (comparison.pairs, comparison.unmatched, comparison.differences) == (12, (18, 18), [])
    assert not comparison.change.any()


def test_generation_pairs_by_position_whatever_the_prompts_length(diff):
    comparison = diff(generation(), generation(prompt=20, broken_from=70, request="other"))
    assert (comparison.by, comparison.pairs, heads(comparison)) == ("position", 101, [(7, 1)])
    assert 70 <= comparison.earliest.position <= 72


def test_signals_of_a_cycles_new_rows_are_left_out_when_the_strides_differ(diff):
    def largest_logit(value):
        signals = {"max_logit": np.full(6, value, "f4")}
        return [replace(f, blocks=(replace(f.blocks[0], signals=signals),)) for f in generation()]

    assert {each.signal for each in diff(largest_logit(5), largest_logit(9)).differences} == {
        "max_logit"
    }
    sparse = [replace(f, seq=seq) for seq, f in enumerate(whole_frames(largest_logit(9))[::4])]
    assert diff(largest_logit(5), sparse).differences == []


def test_requests_pair_by_id_when_they_ran_in_another_order(diff):
    def served(*order):
        frames = {"x": generation(30, request="x"), "y": generation(30, request="y", broken_from=0)}
        joined = [frame for request in order for frame in frames[request]]
        return [replace(frame, cycle=index, seq=index) for index, frame in enumerate(joined)]

    comparison = diff(served("x", "y"), served("y", "x"))
    assert (comparison.requests, comparison.differences) == (2, [])


def test_a_run_too_long_to_hold_is_compared_in_bins(diff, monkeypatch):
    monkeypatch.setattr(statistics, "_MOST_VALUES", 1200)
    comparison = diff(training(), training(broken=range(35, 60)))
    assert heads(comparison) == [(7, 1)]
    assert len(comparison.curves[0].x) < 30
    assert 32 <= comparison.earliest.step <= 36


def test_a_run_that_diverged_to_nan_is_not_alike_for_lack_of_readings(diff):
    [found] = diff(training(30), training(30, nan_from=20)).differences
    assert (found.signal, found.cycle, found.change) == ("invalid_frame", 20, None)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (training(3), training(3, layers=("only",), heads=(6,)), "2 × 3 layers × heads .* 1 × 6"),
        (training(3), training(3, layers=("h.0.attn", "h.1.attn")), "the same `layers`"),
        (training(3), training(3, first_step=50), "cover 0 to 2 and 50 to 52"),
        (training(3), generation(20), "do not line up"),
        (generation(20), generation(20, window=12), "the same --window"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused_with_the_cause(diff, first, second, cause):
    with pytest.raises(InputError, match=cause):
        diff(first, second)


def test_the_method_that_measured_phi_makes_no_difference(diff):
    comparison = diff(training(3), training(3), settings=Settings(device="cpu", method="nct"))
    assert (comparison.differences, comparison.phi) == ([], None)
