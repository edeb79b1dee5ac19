"""The axis of steps or cycles under the stack of charts."""

import math

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.plot import Plot, round_step
from monitor.dashboard.state.scales import BY_CYCLE
from monitor.dashboard.widgets.chart import GUTTER, Chart


class Axis(Chart):
    def draw_chart(self, width: int, height: int) -> list[Line]:
        return [axis_line(self)]


def axis_line(chart: Chart) -> Line:
    """Round numbers across a chart's span, each starting at its column."""
    look, left, right = chart.look, chart.left, chart.right
    row = Plot(look, chart.plot_width, 1, 0, 1)
    room = len(f"{int(right):,}") + 5
    stride = max(1, int(round_step((right - left) * room / chart.plot_width)))
    track, first = chart.scene.track, max(left, 0)
    if track and track.predecessor and chart.scene.scale(track.predecessor) is BY_CYCLE:
        first = max(left, chart.scale.position(track.timeline.first))
    for tick in range(math.ceil(first / stride) * stride, int(right) + 1, stride):
        text, column = f"{tick:,}", chart.column_of(tick)
        if column is not None and column + len(text) < chart.plot_width:
            row.write(0, column, "│", Ink.RULE)
            row.write(0, column + 1, text, Ink.MUTED)
    return [look.span(f"{chart.scale.unit:>{GUTTER - 1}} ", Ink.FAINT), *row.lines()[0]]
