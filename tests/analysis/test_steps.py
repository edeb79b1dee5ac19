import numpy as np
import pytest
from matplotlib.figure import Figure

from monitor.analysis.inputs.gathering import Gatherer
from monitor.analysis.report.run_plots import course
from monitor.config import Settings
from tests.support import make_reading


def drawn(readings):
    """The first chart's axis label, and its lines by name."""
    gatherer = Gatherer(readings[0], len(readings), Settings())
    for reading in readings:
        gatherer.add(reading)
    course(figure := Figure(), gatherer.subject("run", None))
    lines = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    return figure.axes[-1].get_xlabel(), lines


def test_each_evaluation_is_one_point_at_its_step_that_takes_nothing_from_the_others():
    readings = [
        make_reading(cycle, 0.2 * (1 + cycle // 1001), step=500 * (1 + cycle // 1001))
        for cycle in range(3003)
    ]
    label, lines = drawn(readings)
    assert label == "step"
    assert lines["smoothed"] == pytest.approx(np.array([[500, 0.2], [1000, 0.4], [1500, 0.6]]))


def test_a_resumed_run_breaks_where_it_goes_back_and_shows_what_it_redid():
    steps = np.repeat([7, 8, 9, 8, 9, 10], 2).tolist()
    _, lines = drawn([make_reading(n, step=s, redone=6 <= n < 10) for n, s in enumerate(steps)])
    assert np.array_equal(lines["smoothed"][:, 0], [7, 8, 9, np.nan, 8, 9, 10], equal_nan=True)
    assert [x for x, y in lines["redone"] if y == y] == [8, 9]


def test_a_stream_with_a_single_step_is_drawn_by_cycle_and_says_so():
    label, lines = drawn([make_reading(cycle, step=1200) for cycle in range(5)])
    assert label == "cycle, all at step 1,200"
    assert lines["smoothed"][:, 0].tolist() == [0, 1, 2, 3, 4]
