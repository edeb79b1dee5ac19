"""One of the track's other series: a scalar that the user logs, or a mean over heads."""

import numpy as np

from monitor.dashboard.drawing.look import Line, Look
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import series_figure, series_label
from monitor.dashboard.state.scene import Scene
from monitor.dashboard.state.table import Table
from monitor.dashboard.state.track import Series, Track
from monitor.dashboard.widgets.chart import Chart


class SeriesChart(Chart):
    def __init__(self, scene: Scene, look: Look, id: str, place: int) -> None:
        super().__init__(scene, look, id)
        self.place = place
        """Its place among the stacked charts, which show consecutive series."""
        self.digit = "" if place else "3"
        self._series = Series("", logged=False)

    def draw_chart(self, width: int, height: int) -> list[Line]:
        look, track = self.look, self.scene.track
        if track is None or not (choices := track.series):
            hint = "Numbers given to handle.log(loss=…) are charted here."
            return [self.title(width, "Scalars"), *self.prose(hint, width)]
        index = (self.scene.line + self.place) % len(choices)
        name, logged = self._series = choices[index]
        value = track.value_at(self._series, self.scene.playhead.cycle)
        title = self.title(
            width,
            series_label(name, logged),
            [look.span(series_figure(name, logged, value), Ink.ACCENT)],
            [look.span("s ", Ink.ACCENT), look.span(f"{index + 1}/{len(choices)}", Ink.FAINT)],
        )
        line, backdrops = self.envelope(track, name), list(self.backdrops(track, name))
        return [title, *self.plain_chart(height - 1, line, backdrops)]

    def source_of(self, track: Track, name: str) -> tuple[Table, str]:
        if not self._series.logged:
            return super().source_of(track, name)
        return track.scalars.get(name) or Table(0, value=np.float32, broken=np.float32), "value"
