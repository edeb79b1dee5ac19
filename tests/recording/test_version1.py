"""Version 1 opens for ever, so its two files here are never made again.

They are one split recording of DistilGPT2 continuing a prompt, made with `phi-monitor run
--lossless --window 8 --set layers=0,3 --split 0.05`, and they use every channel.
"""

from pathlib import Path

import pytest

import monitor
from monitor.config import Settings
from monitor.records import Reading
from monitor.replay.recompute import RecomputeSource
from tests.recording.making import drain, only

FIRST = Path(__file__).with_name("version1.mcap")
SECOND = Path(__file__).with_name("version1.0002.mcap")


def test_every_channel_reads_as_it_was_written():
    recording = monitor.open(FIRST, SECOND)
    readings = list(recording.readings(detail=True))
    last = readings[-1]
    assert [reading.cycle for reading in readings] == list(range(60))
    assert (last.phi, last.scalars) == (0.09168624002709064, {"loss": 2.5})
    assert "".join(last.detail.tokens) == " capital port city Puntland following warnings"
    assert last.detail.per_head["ei"][5] == pytest.approx(2.9997144)
    assert recording.maps(59)[3, 7, 2] == pytest.approx(0.0005302429)
    assert [(each.cycle, each.after) for each in recording.transitions()] == [(8, "MINIMAL")]
    assert [mark.cycle for mark in recording.marks()] == [59]
    assert [event.kind for event in recording.events()] == ["alert_failed"]
    assert [table.cycle for table in recording.estimates()] == [13, 43, 59]
    assert (recording.settings.window, recording.settings.levels.moderate) == (8, 0.2)
    assert recording.problems == []


def test_the_index_is_used_rather_than_scanned_past():
    scanned = []
    monitor.recording.Recording([FIRST, SECOND], progress=scanned.append)
    assert scanned == []


def test_a_keyframes_state_still_resumes_the_smoothing():
    recording = monitor.open(SECOND)
    source = RecomputeSource(recording, Settings(device="cpu"), {})
    again = only(Reading, drain(source))
    source.close()
    for old, new in zip(recording.readings(), again, strict=True):
        assert new.phi_ema == pytest.approx(old.phi_ema, abs=0.005)
    assert again[0].dphi_dt is not None
