"""The time controls, live and in replay."""

import threading
from pathlib import Path

import pytest

from monitor.errors import RecordingError
from monitor.source import RecordingState
from tests.dashboard.support import RISE, Scripted, story, watching

both = pytest.mark.parametrize("live", [True, False], ids=["live", "replay"])


@both
async def test_the_same_keys_step_and_jump_between_transitions(live):
    async with watching(Scripted(story(RISE), live=live), paused=True) as screen:
        visited = []
        for key in "home right right left n n n n N N pagedown".split():  # noqa: SIM905
            await screen.press(key)
            visited.append(screen.cycle)
        assert visited == [0, 1, 2, 1, 30, 60, 90, 90, 60, 30, 40]
        assert "cycle 40 of 99" in screen.text("header")
        assert "PAUSED" in screen.text("header")


@both
async def test_a_transition_shows_when_in_which_heads_and_on_which_tokens(live):
    async with watching(Scripted(story(RISE), live=live), (80, 24), paused=True) as screen:
        await screen.press("home", "n", "n")
        log = screen.text("log")
        assert "60 ▲ MODERATE → FULL  Φ 0.600  at 6.0s" in log
        assert "L0.H2 +0.33 to 0.61  L1.H0 -0.25 to 0.12" in log
        assert "over #65" in log
        heads = screen.text("heads")
        assert "▼0.5" in heads
        assert "L0.H2 0.273" in heads
        assert screen.style_of("over", "tokens").bold
        assert not screen.style_of("fox", "tokens").bold


async def test_pausing_holds_the_screen_while_readings_go_on_arriving():
    source = Scripted(story(RISE[:40]))
    async with watching(source) as screen:
        await screen.press("space")
        source.put(*story(RISE)[41:])
        await screen.see("cycle 39 of 99+")
        assert "MODERATE" in screen.text("header").splitlines()[1]
        await screen.press("end")
        assert "FOLLOWING" in screen.text("header")
        assert "META_AWARE" in screen.text("header").splitlines()[1]


async def test_a_replay_plays_to_its_end_and_space_starts_it_again():
    async with watching(Scripted(story(RISE), live=False), paused=True) as screen:
        await screen.press(*["up"] * 6)
        assert "PAUSED 64×" in screen.text("header")
        await screen.press("space")
        await screen.see("END", "header")
        assert screen.cycle == 99
        await screen.press(*["down"] * 10, "space")
        assert "1/16×" in screen.text("header")
        assert screen.cycle < 50


async def test_a_looping_replay_starts_again_by_itself():
    async with watching(
        Scripted(story(RISE), live=False), speed=50, loop=True, paused=True
    ) as screen:
        screen.send("space")
        await screen.until(lambda: screen.cycle == 99)
        await screen.until(lambda: screen.cycle < 99)


@both
async def test_a_mark_goes_to_the_source_the_log_and_the_chart(live):
    source = Scripted(story(RISE), live=live)
    async with watching(source, paused=True) as screen:
        await screen.press("home", "pagedown", "m", "home", "right_square_bracket")
        assert [(mark.key, mark.cycle, mark.time) for mark in source.marks] == [
            (source.records[0].key, 10, 1.0)
        ]
        assert screen.cycle == 10
        assert "10 ◆ mark" in screen.text("log")
        assert "◆" in screen.text("phi")


async def test_r_starts_and_stops_a_recording_whose_growth_is_shown():
    class Recordable(Scripted):
        recording = None

        def record(self, on):
            self.recording = RecordingState(Path("run.mcap"), 12_300_000, 560_000) if on else None

    async with watching(Recordable(story(RISE))) as screen:
        await screen.press("r")
        assert "REC 12.3 MB +560 kB/s" in screen.text("status")
        await screen.press("r")
        assert "REC" not in screen.text("status")
        assert "Saved run.mcap" in screen.text("status")


async def test_a_source_that_cannot_record_says_so_and_the_screen_goes_on():
    async with watching(Scripted(story(RISE)), (80, 24)) as screen:
        await screen.press("r")
        assert "only a run that is measured here can be recorded" in screen.text("status")


async def test_a_source_that_fails_ends_the_dashboard_with_its_own_error():
    class Failing(Scripted):
        def poll(self, timeout=0.0):
            raise RecordingError("the disk went away")

    with pytest.raises(RecordingError, match="the disk went away"):
        async with watching(Failing(live=True)):
            pass


async def test_zoom_narrows_every_chart_around_the_cursor():
    async with watching(Scripted(story(RISE * 10)), paused=True) as screen:
        await screen.press("home", *["pagedown"] * 5, "plus", "plus", "plus")
        assert screen.text("axis").replace("│", " ").split() == [
            "cycle",
            "440",
            "460",
            "480",
            "500",
            "520",
            "540",
        ]
        await screen.press("0")
        assert "│0" in screen.text("axis")


async def test_a_click_on_a_chart_or_a_log_row_goes_there():
    async with watching(Scripted(story(RISE))) as screen:
        await screen.pilot.click("#rate", offset=(7, 1))
        await screen.see("cycle 0 of 99")
        await screen.pilot.click("#log", offset=(5, 2))
        await screen.see("cycle 60 of 99")


class TestARecordingLongerThanTheHistory:
    @pytest.fixture
    def source(self):
        return Scripted(story([0.2] * 100 + [0.4] * 7000 + [0.6] * 5000), live=False)

    async def test_only_what_fits_is_read_until_the_cursor_needs_more(self, source):
        async with watching(source, capacity=2048, paused=True) as screen:
            assert source.position < 2500
            await screen.press("end")
            assert screen.cycle == 12_099
            assert len(source.seeks) == 1
            await screen.press("home")
            assert screen.cycle == 0

    async def test_transitions_are_found_beyond_the_history_both_ways(self, source):
        async with watching(source, capacity=2048, paused=True) as screen:
            visited = []
            for key in "nnnNN":
                await screen.press(key)
                visited.append(screen.cycle)
            assert visited == [100, 7100, 7100, 100, 100]
            assert "No earlier event or transition" in screen.text("status")

    async def test_a_step_back_from_the_first_cycle_held_loads_the_one_before(self, source):
        async with watching(source, capacity=2048, paused=True) as screen:
            await screen.press("end", "m")
            first = screen.scene.track.readings.first
            screen.scene.playhead.land(first)
            await screen.press("left")
            assert screen.cycle == first - 1
            assert "12,099 ◆ mark" in screen.text("log")

    async def test_it_plays_through_without_a_seek(self, source):
        async with watching(source, capacity=2048, speed=4096) as screen:
            await screen.see("END", "header")
            assert (screen.cycle, source.seeks) == (12_099, [])


class Slow(Scripted):
    """Its details take as long as the test likes."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.free = threading.Event()
        self.free.set()

    def details(self, key, first, last, request=None):
        assert self.free.wait(60)
        return super().details(key, first, last)


async def test_keys_are_answered_while_the_source_is_busy_and_a_last_mark_is_still_saved():
    source = Slow(story(RISE * 4))
    async with watching(source) as screen:
        source.free.clear()
        for key in "home", "right", "m":
            screen.send(key)
        await screen.see("cycle 1 of 399", "header")
        await screen.see("◆ mark", "log")
        assert source.marks == []
        screen.send("q")
        await screen.until(lambda: screen.app.return_value)
        threading.Timer(0.05, source.free.set).start()
    assert [mark.cycle for mark in source.marks] == [1]


async def test_details_that_cannot_be_read_empty_the_panes_and_say_why():
    class Damaged(Scripted):
        def details(self, key, first, last, request=None):
            if first == 0:
                raise RecordingError("this chunk is damaged")
            return super().details(key, first, last)

    async with watching(Damaged(story(RISE * 4))) as screen:
        await screen.press("home")
        assert "this chunk is damaged" in screen.text("status")
        assert "L0" not in screen.text("heads")
