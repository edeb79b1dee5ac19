import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.dashboard.drawing.envelope import Columns, column_edges
from monitor.dashboard.drawing.plot import round_range
from monitor.dashboard.state.scales import BY_CYCLE
from monitor.dashboard.state.table import Table

LONG = 200_000


def columns(table, left, right, count):
    return Columns(table, BY_CYCLE.pieces(column_edges(left, right, count)))


def table_of(cycles, values, broken=()):
    table = Table(1 << 20, value=np.float32, broken=np.float32)
    for cycle, value in zip(cycles, values, strict=True):
        table.append(cycle, value, cycle in broken)
    return table


@pytest.fixture(scope="module")
def spiky():
    """A flat line but for one cycle in each 10,007, alternately up and down."""
    values = np.full(LONG, 0.5)
    values[::10_007], values[::20_014] = 0, 1
    return table_of(range(LONG), values.tolist())


@given(st.integers(0, 50_000), st.integers(100_000, LONG), st.integers(50, 400))
def test_every_spike_is_kept_near_its_column_and_none_is_made_up(spiky, left, right, count):
    line = columns(spiky, left, right, count).envelope("value")
    for spike, edge in (0, line.low), (1, line.high):
        places = (np.flatnonzero(spiky["value"] == spike) - left) / (right - left) * (count - 1)
        distances = np.abs(np.flatnonzero(edge == spike)[:, None] - places)
        assert distances.min(0)[(places >= 0) & (places <= count - 1)].max() <= 1
        assert distances.min(1).max() <= 1


def test_a_spike_is_drawn_at_once_however_the_table_has_grown_or_been_trimmed():
    table = table_of(range(50_000), [0.5] * 50_000)
    for step in range(1, 600):
        table.append(table.last + 1, step, False)
        if step == 300:
            table.keep(40_001)
        line = columns(table, table.first, table.last, 20).envelope("value")
        assert (line.high[-1], line.high[:-1].max()) == (step, 0.5)


def test_thinned_cycles_are_joined_and_lost_ones_are_not():
    table = table_of([0, 10, 20, 30], [0, 1, 1, 0], broken=[20])
    line = columns(table, 0, 30, 31).envelope("value")
    assert np.flatnonzero(np.isnan(line.low)).tolist() == list(range(11, 20))
    assert (line.low[5], line.high[5]) == (0.45, 0.55)


def test_a_null_is_a_hole_and_never_a_zero():
    line = columns(table_of(range(5), [1, 1, None, 1, 1]), 0, 4, 5).envelope("value")
    assert np.array_equal(line.low, [1, 1, np.nan, 1, 1], equal_nan=True)


def test_nothing_is_drawn_beyond_the_first_and_last_reading():
    line = columns(table_of([4, 6], [1, 1]), 0, 10, 11).envelope("value")
    assert np.flatnonzero(~np.isnan(line.low)).tolist() == [4, 5, 6]


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_an_axis_has_room_for_any_two_values(values):
    low, high = round_range(min(values), max(values))
    slack = (high - low) * 1e-6
    assert low < high
    assert low - slack <= min(values) <= max(values) <= high + slack
