import gc
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.consumer.engine import Engine
from monitor.records import Event, Frame, Reading, RequestEnd, Transition
from monitor.window import most_requests
from tests.recording.making import SETTINGS, generation, only, serving
from tests.support import make_frame, random_maps

MAPS = random_maps(1, 4)


def measured(messages):
    return Engine(SETTINGS).process(messages)


def of(request, kind, records):
    return [record for record in only(kind, records) if record.request == request]


def values(readings):
    return [(r.tokens, r.phi, r.phi_ema, r.level, r.warming, r.gap) for r in readings]


@pytest.mark.parametrize("linked", [True, False])
@pytest.mark.parametrize("threads", [True, False])
def test_interleaved_requests_read_as_each_does_alone(threads, linked):
    lengths = 60, 25, 50, 45
    records = measured(serving(lengths, threads=threads, linked=linked))
    assert only(Transition, records)
    assert only(Event, records) == []
    for number, length in enumerate(lengths):
        alone, request = measured(generation(length, seed=number)), f"r{number}"
        assert values(of(request, Reading, records)) == values(only(Reading, alone))
        moves = [(each.after, each.heads) for each in of(request, Transition, records)]
        assert moves == [(each.after, each.heads) for each in only(Transition, alone)]
    assert [end.request for end in only(RequestEnd, records)] == ["r1", "r2", "r0", "r3"]


def test_a_new_request_is_no_transition_and_has_no_slope():
    low, high = np.eye(8)[None], np.eye(8, k=-1)[None] + np.diag([1] + [0] * 7)
    frames = [make_frame(high if c > 4 else low, c, request=f"r{c // 5}") for c in range(10)]
    records = measured(frames)
    assert records == only(Reading, records)
    assert records[4].level != records[5].level
    assert [reading.cycle for reading in records if reading.dphi_dt is None] == [0, 5]


@pytest.mark.parametrize(("linked", "others"), [(True, (8, False)), (False, (1, True))])
def test_a_lost_frame_restarts_its_own_window_or_all_if_its_owner_is_unknown(linked, others):
    messages = serving([30] * 3, linked=linked)
    messages.remove(next(m for m in messages if (m.cycle, m.request) == (15, "r2")))
    after = [r for r in only(Reading, measured(messages)) if r.cycle == 16]
    assert [(r.tokens, r.gap) for r in after] == [others, others, (1, True)]
    assert [r.dropped for r in after] == [1, 1, 1]


@pytest.mark.parametrize("previous", [None, 1])
def test_a_row_that_a_lost_frame_overwrote_is_not_kept_though_the_positions_follow(previous):
    maps = random_maps(1, 5)
    whole = make_frame(maps[:, :4, :4], 0, request="a")
    other = make_frame(MAPS, 1, seq=2, request="b")
    row = make_frame(maps[:, 4:, 1:], 2, seq=3, end=5, request="a", previous=previous)
    assert measured([whole, other, row])[-1].tokens == 1


@pytest.mark.parametrize("linked", [True, False])
def test_one_requests_invalid_frames_raise_one_event_and_spare_the_others(linked):
    messages = serving([30] * 2, linked=linked)
    for frame in of("r1", Frame, messages)[10:]:
        frame.blocks[0].rows[0] = np.nan
    records = measured(messages)
    assert [(e.kind, e.request, e.cycle) for e in only(Event, records)] == [
        ("invalid_frame", "r1", 10)
    ]
    assert values(of("r0", Reading, records)) == values(only(Reading, measured(generation(30))))


def test_a_cycle_may_repeat_in_another_request_but_not_in_the_same():
    frames = [make_frame(MAPS, 5, seq=seq, request=request) for seq, request in enumerate("aba")]
    *readings, event = measured(frames)
    assert [reading.request for reading in readings] == ["a", "b"]
    assert "out of order, after cycle 5" in event.message


def test_an_id_starts_afresh_after_its_end():
    first, second = (make_frame(MAPS, cycle, request="a") for cycle in range(2))
    assert measured([first, second])[-1].dphi_dt == 0
    assert measured([first, RequestEnd(**first.stamp()), second])[-1].dphi_dt is None


def test_the_longest_silent_request_is_let_go_and_that_is_said_once():
    most = most_requests(make_frame(MAPS))
    names = ["old", "kept", *map(str, range(most - 2)), "kept", "x", "y", "old", "kept"]
    records = measured(make_frame(MAPS, cycle, request=name) for cycle, name in enumerate(names))
    assert [reading.dphi_dt for reading in only(Reading, records)[-2:]] == [None, 0]
    assert [(e.kind, e.request) for e in only(Event, records)] == [("too_many_requests", "x")]


@pytest.mark.parametrize("ended", [True, False])
def test_memory_does_not_grow_with_the_requests(ended):
    engine, frame, blocks = Engine(SETTINGS), make_frame(MAPS), []
    for cycle in range(6001):
        frame = replace(frame, cycle=cycle, seq=cycle, request=f"r{cycle}")
        engine.step(frame, skip=cycle % 10 > 0)
        if ended:
            engine.step(RequestEnd(**frame.stamp()))
        if cycle in (1000, 6000):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1000
