"""The open head's recent values of the heatmap's measure."""

import numpy as np

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import label, number, unit
from monitor.dashboard.state.scene import AxisRange
from monitor.dashboard.state.table import Table
from monitor.dashboard.widgets.axis import axis_line
from monitor.dashboard.widgets.chart import Chart
from monitor.labels import head_name


class HeadChart(Chart):
    def signature(self) -> object:
        scene = self.scene
        choices = scene.head, scene.mode, scene.focus, scene.scale(scene.track)
        return scene.inspector.version, scene.playhead.cycle, choices

    def span(self) -> AxisRange:
        scene, cycles = self.scene, self.scene.inspector.trail
        left, right = scene.scale(scene.track).bounds(min(cycles, default=0), max([0, *cycles]))
        return AxisRange(left, max(left + scene.width_of(8), right))

    def draw_chart(self, width: int, height: int) -> list[Line]:
        scene, track, detail = self.scene, self.scene.track, self.scene.inspector.detail
        if detail is None or track is None or not len(track.readings):
            return [self.title(width, "History"), *self.prose(self.why_no_detail(), width)]
        index, readings = scene.selected_index(detail), track.readings
        mode = scene.mode
        if mode == "difference" and scene.differences:  # That has no history; its signal has.
            mode = scene.differences.signals[index]
        trail = sorted(scene.inspector.trail.items())
        rows = readings["cycle"].searchsorted([float(cycle) for cycle, _ in trail], "right") - 1
        table = Table(len(trail), value=np.float32, broken=np.float32)
        for (cycle, old), broken in zip(trail, readings["broken"][rows].tolist(), strict=True):
            values = scene.head_values(old, mode) if old and old.heads == detail.heads else None
            table.append(cycle, None if values is None else values.item(index), broken)
        line = self.columns(track, table).envelope("value")
        earlier = self.superseded(track, table, "value")
        now = number(table.value("value", table.row_at(scene.inspector.cycle or 0)))
        title = self.title(
            width,
            f"{head_name(*scene.selected_head(detail), detail.layers)} {label(mode)}",
            [self.look.span(now + unit(mode), Ink.ACCENT)],
        )
        return [title, *self.plain_chart(height - 2, line, earlier), axis_line(self)]
