import pytest
from msgspec.structs import replace

from monitor.consumer.engine import Engine
from monitor.records import Event, Reading
from tests.recording.making import SETTINGS, only
from tests.support import decode_frames, random_maps


def generate(tokens, prompt=1, window=8, skip=lambda cycle: False):
    engine, records = Engine(SETTINGS), []
    for frame in decode_frames(random_maps(1, len(tokens)), window, prompt=prompt):
        block = frame.blocks[0]
        block = replace(block, tokens=tuple(tokens[block.start : block.end]))
        records += engine.step(replace(frame, blocks=(block,)), skip=skip(frame.cycle))
    return only(Reading, records), only(Event, records)


def words(count, prefix="w"):
    return [f" {prefix}{number}" for number in range(count)]


@pytest.mark.parametrize("period", [1, 3, 100])
def test_a_loop_is_told_once_and_shows_for_as_long_as_it_lasts(period):
    phrase = words(period, "loop")
    looping = (phrase * 220)[:220]
    readings, (event,) = generate([*words(10), *looping, *words(5, "end")])
    assert (event.kind, event.period) == ("loop", period)
    assert event.cycle == 10 + period + max(period, 40) - 1
    assert event.text.split()[0] in "".join(phrase)
    assert event.text in event.message
    assert "loop0" not in event.without_text().message
    assert [r.cycle for r in readings if r.loop == period] == list(range(event.cycle, 230))


def test_skipped_frames_do_not_hide_a_loop():
    _, (event,) = generate(words(12) * 8, skip=lambda cycle: cycle % 4 > 0)
    assert event.period == 12


def test_a_loop_that_stumbles_is_still_one_loop():
    readings, events = generate([*words(3) * 20, " oops", *words(3) * 20])
    assert (len(events), readings[62].loop, readings[-1].loop) == (1, None, 3)


def test_a_prompt_may_repeat_itself():
    assert generate([*words(4) * 17, *words(9, "new")], prompt=64, window=64)[1] == []


@pytest.mark.parametrize("token", ["", "\N{REPLACEMENT CHARACTER}"])
def test_tokens_that_cannot_be_told_apart_are_no_loop(token):
    assert generate([token] * 60)[1] == []
