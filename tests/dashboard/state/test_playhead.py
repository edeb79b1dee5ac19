from monitor.dashboard.state.playhead import Playhead
from monitor.dashboard.state.store import Store
from tests.support import make_reading


def playing(readings, *, live=False, speed=1.0):
    store = Store(live=live)
    store.add(readings)
    playhead = Playhead(store, speed=speed)
    playhead.advance(0)
    return playhead


def ten_a_second(count, **fields):
    return [make_reading(cycle, **fields) for cycle in range(count)]


def test_a_recording_plays_on_the_producers_clock_times_the_speed():
    playhead = playing(ten_a_second(200), speed=4)
    playhead.advance(1.01)
    assert playhead.cycle == 40


def test_steps_too_short_to_reach_a_reading_add_up():
    playhead = playing(ten_a_second(200), speed=0.25)
    for _ in range(21):
        playhead.advance(0.1)
    assert playhead.cycle == 5


def test_playback_does_not_sit_through_an_hour_of_nothing():
    playhead = playing([make_reading(0), make_reading(1, time=3600)])
    for _ in range(3):
        playhead.advance(1.1)
    assert playhead.cycle == 1


def test_playing_fast_catches_up_with_a_live_run_and_then_follows_it():
    playhead = playing(ten_a_second(100), live=True)
    playhead.pause()
    playhead.land(10)
    playhead.paused = False
    playhead.scale_speed(8)
    for _ in range(3):
        playhead.advance(1)
    assert (playhead.following, playhead.speed, playhead.cycle) == (True, 1, 99)


def test_a_step_goes_to_the_next_reading_where_cycles_were_thinned():
    playhead = playing([make_reading(cycle) for cycle in (0, 10, 20)])
    assert playhead.neighbour(1) == 10


def test_another_stream_of_the_same_process_opens_at_the_same_moment():
    evaluation = [make_reading(cycle, stream="eval", time=5.0 * cycle) for cycle in range(4)]
    playhead = playing(ten_a_second(200) + evaluation)
    playhead.land(105)
    playhead.select(playhead.store.tracks[evaluation[0].key])
    assert playhead.cycle == 2


def test_a_restart_waits_while_the_screen_is_paused():
    playhead = playing(ten_a_second(5), live=True)
    playhead.pause()
    playhead.store.add(ten_a_second(2, producer="p1"))
    playhead.advance(0.1)
    assert playhead.track.key.producer == "p0"
    playhead.follow()
    playhead.advance(0.1)
    assert (playhead.track.key.producer, playhead.cycle) == ("p1", 1)


def test_a_pause_that_outlasts_the_history_moves_to_the_oldest_reading_held():
    store = Store(live=True, capacity=100)
    playhead = Playhead(store)
    store.add(ten_a_second(1))
    playhead.advance(0)
    playhead.pause()
    store.add(ten_a_second(5000))
    playhead.advance(0)
    assert playhead.cycle == playhead.track.readings.first > 4000


def test_training_takes_the_screen_from_an_evaluation_that_ran_first():
    playhead = playing(ten_a_second(2, stream="decoder/eval"), live=True)
    playhead.store.add(ten_a_second(9, stream="decoder"))
    playhead.advance(0.1)
    assert (playhead.track.key.stream, playhead.cycle) == ("decoder", 8)
