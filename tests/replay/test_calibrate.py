import numpy as np
import pytest
from msgspec.structs import replace

from monitor.config import Smoothing
from monitor.errors import RecordingError
from monitor.recording.write.recorder import Recorder
from monitor.replay.calibrate import calibrate
from tests.recording.making import SETTINGS
from tests.support import make_reading


@pytest.fixture
def baseline(tmp_path):
    def baseline(*series, settings=SETTINGS, **fields):
        recorder = Recorder(tmp_path / "baseline.mcap", settings, force=True, emit=print)
        for stream, values in enumerate(series):
            for cycle, value in enumerate(values):
                recorder.write(make_reading(cycle, float(value), stream=str(stream), **fields))
        recorder.close()
        return tmp_path / "baseline.mcap"

    return baseline


def around(mean, deviation, count=400):
    return mean + deviation * np.resize([1, -1], count)


def test_the_normal_band_is_four_deviations_either_side_of_the_mean(baseline):
    settings = calibrate(baseline(around(0.3, 0.02)), SETTINGS)
    assert settings.levels.thresholds == (0.22, 0.38, 0.46)
    assert replace(settings, levels=SETTINGS.levels) == SETTINGS


def test_a_short_baseline_gets_a_wider_band(baseline):
    assert calibrate(baseline(around(0.3, 0.02, 64)), SETTINGS).levels.thresholds[:2] == (
        0.14,
        0.46,
    )


def test_the_band_covers_every_stream(baseline):
    path = baseline(around(0.3, 0.01), around(0.6, 0.01))
    assert calibrate(path, SETTINGS).levels.thresholds[:2] == (0.26, 0.64)


def test_under_other_smoothing_the_raw_spread_is_used(baseline):
    path = baseline(around(0.3, 0.02), phi_ema=0.3)
    assert calibrate(path, SETTINGS).levels.full == 0.33
    assert calibrate(path, replace(SETTINGS, smoothing=Smoothing(alpha=1))).levels.full == 0.38


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_constant_baseline_still_gives_rising_thresholds(baseline, value):
    low, high, top = calibrate(baseline(around(value, 0)), SETTINGS).levels.thresholds
    assert 0 <= low < high < top <= 1


def test_a_baseline_whose_window_never_filled_is_refused(baseline):
    with pytest.raises(RecordingError, match=r"has 0 readings of a full window.*needs 50"):
        calibrate(baseline(around(0.3, 0.02), warming=True), SETTINGS)


@pytest.mark.parametrize(
    ("other", "remedy"), [({"method": "nct"}, "--method mip"), ({"window": 32}, "--window 64")]
)
def test_a_baseline_that_was_measured_another_way_is_refused(baseline, other, remedy):
    with pytest.raises(RecordingError, match=remedy):
        calibrate(baseline(around(0.3, 0.02)), replace(SETTINGS, **other))


def test_naming_the_window_that_was_the_default_is_no_difference(baseline):
    assert calibrate(baseline(around(0.3, 0.02)), replace(SETTINGS, window=64)).levels.full == 0.38
