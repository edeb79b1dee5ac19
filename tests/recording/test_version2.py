"""Version 2 opens for ever, so its two files here are never made again.

They are one split recording of `serving([45, 12, 40], 2)`, with a signal on each frame, and they
use every channel.
"""

from contextlib import closing
from pathlib import Path

import pytest

import monitor
from monitor.records import Reading, RequestEnd
from monitor.replay.recompute import RecomputeSource
from tests.recording.making import SETTINGS, drain, only

FIRST = Path(__file__).with_name("version2.mcap")
SECOND = Path(__file__).with_name("version2.0002.mcap")


def test_every_channel_reads_as_it_was_written():
    recording = monitor.open(FIRST, SECOND)
    assert {track.channel for track in recording.runs[0].tracks} == set(range(2, 13))
    readings = list(recording.readings(detail=True))
    last = readings[-1]
    assert (len(readings), last.cycle, last.request, last.empty) == (97, 51, "r2", 2)
    assert (last.phi, last.step, last.scalars) == (0.10183284752343845, 7, {"loss": 2.5})
    assert last.detail.tokens[-1] == "t39"
    window = recording.window(30, request="r2")
    assert window.rows[3, 7, 2] == pytest.approx(0.8388672)
    assert window.signals["max_logit"].tolist() == [30, 31, 32, 33]
    ends = [(end.cycle, end.request) for end in only(RequestEnd, recording.records())]
    assert ends == [(11, "r1"), (44, "r0"), (51, "r2")]
    moves = [(each.cycle, each.request, each.after) for each in recording.transitions()]
    assert moves[1:3] == [(23, "r0", "MINIMAL"), (25, "r2", "MODERATE")]
    assert [mark.label for mark in recording.marks()] == ["here"]
    assert [event.kind for event in recording.events()] == ["capture_off"]
    assert [table.rows[0].value for table in recording.estimates()] == [1.5]
    assert (recording.settings.window, recording.problems) == (8, [])


def test_the_index_is_used_rather_than_scanned_past():
    scanned = []
    monitor.recording.Recording([FIRST, SECOND], progress=scanned.append)
    assert scanned == []


def test_the_keyframes_still_resume_each_requests_smoothing():
    recording = monitor.open(SECOND)
    with closing(RecomputeSource(recording, SETTINGS, {})) as source:
        again = only(Reading, drain(source))
    for old, new in zip(recording.readings(), again, strict=True):
        assert (new.request, new.tokens, new.level) == (old.request, 8, old.level)
        assert new.dphi_dt == pytest.approx(old.dphi_dt, abs=1e-4)
