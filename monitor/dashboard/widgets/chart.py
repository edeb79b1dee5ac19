"""What the charts share: one span of steps or cycles, one cursor, a labelled axis and the mouse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from textual import events

from monitor.dashboard.drawing.envelope import Columns, Envelope, column_edges, extremes
from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.plot import Plot, round_range
from monitor.dashboard.state.scales import BY_CYCLE, Piece, Scale
from monitor.dashboard.state.scene import AxisRange
from monitor.dashboard.state.table import Table
from monitor.dashboard.state.track import Track
from monitor.dashboard.widgets.pane import Pane

GUTTER = 7
_WHEEL_ZOOM = 1.5


class Backdrop(NamedTuple):
    """A line drawn behind the track's own."""

    envelope: Envelope
    ink: int
    letter: str


def overlay_letter(index: int) -> str:
    return chr(ord("b") + index)


class Chart(Pane):
    plot_width = 2
    left, right = 0.0, 1.0
    """The steps or cycles at the edges, as last drawn."""
    scale: Scale = BY_CYCLE
    """That of the track on screen, as last drawn."""

    def signature(self) -> object:
        scene = self.scene
        others = [(track, track.version) for track in scene.overlaid()]
        return (
            scene.moment,
            scene.playhead.following,
            scene.span(),
            scene.prefers_steps,
            others,
            scene.full_scale,
            scene.line,
        )

    def span(self) -> AxisRange:
        return self.scene.span()

    def draw(self, width: int, height: int) -> list[Line]:
        self.plot_width = max(2, width - GUTTER)
        self.left, self.right = self.span()
        self.scale = self.scene.scale(self.scene.track)
        return self.draw_chart(width, height)

    def draw_chart(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def pieces(self, track: Track, shift: float = 0) -> list[Piece]:
        """The track's cycles by column of dots, moved `shift` to the right."""
        edges = column_edges(self.left - shift, self.right - shift, 2 * self.plot_width)
        return self.scene.scale(track).pieces(edges)

    def columns(self, track: Track, table: Table, shift: float = 0) -> Columns:
        """The rows of one of the track's tables, less those whose steps were run again."""
        return Columns(table, [one for one in self.pieces(track, shift) if not one.superseded])

    def column_of(self, position: float) -> int | None:
        share = (position - self.left) / (self.right - self.left)
        column = round(share * (2 * self.plot_width - 1)) // 2
        return column if 0 <= column < self.plot_width else None

    def source_of(self, track: Track, name: str) -> tuple[Table, str]:
        """The table and the column that hold a line: by default, a field of the readings."""
        return track.readings, name

    def envelope(self, track: Track, name: str, shift: float = 0) -> Envelope:
        table, column = self.source_of(track, name)
        return self.columns(track, table, shift).envelope(column)

    def superseded(self, track: Track, table: Table, column: str) -> list[Backdrop]:
        """The line as it was over the steps that the track has since run again."""
        pieces = [piece for piece in self.pieces(track) if piece.superseded]
        return [Backdrop(Columns(table, pieces).envelope(column), Ink.MUTED, "")] if pieces else []

    def backdrops(self, track: Track, name: str) -> Iterator[Backdrop]:
        """The same line of the overlaid tracks, or of the run before its restart."""
        yield from self.superseded(track, *self.source_of(track, name))
        for index, other in enumerate(self.scene.overlaid()):
            yield Backdrop(self.envelope(other, name), Ink.OVERLAY + index, overlay_letter(index))
        if (old := track.predecessor) is None:
            return
        if self.scene.scale(old) is not BY_CYCLE:
            yield Backdrop(self.envelope(old, name), Ink.MUTED, "")
        elif self.left < (start := self.scale.position(track.timeline.first)):
            gap = 3 * (self.right - self.left) / self.plot_width
            yield Backdrop(self.envelope(old, name, start - gap - old.timeline.last), Ink.MUTED, "")

    def draw_backdrops(self, plot: Plot, backdrops: list[Backdrop]) -> None:
        for envelope, ink, letter in backdrops:
            plot.trace(envelope, ink)
            present = np.flatnonzero(~np.isnan(envelope.high))
            if letter and len(present):
                end = int(present[-1])
                plot.write(plot.row_of(envelope.high[end]), end // 2, letter, ink)

    def plain_chart(
        self, height: int, envelope: Envelope, backdrops: list[Backdrop], *, signed: bool = False
    ) -> list[Line]:
        """One line on an axis that fits it. A `signed` axis has zero in the middle."""
        low, high = extremes([envelope, *(one.envelope for one in backdrops)]) or (0.0, 1.0)
        if signed:
            high = max(high, -low) or 0.1
            low = -high
        plot = Plot(self.look, self.plot_width, max(1, height), *round_range(low, high))
        ticks = [plot.high, plot.low]
        if plot.low < 0 < plot.high and height > 2:
            plot.rule(0)
            ticks.append(0)
        elif height >= 5:
            ticks.append((plot.low + plot.high) / 2)
        self.draw_backdrops(plot, backdrops)
        plot.trace(envelope, Ink.ACCENT)
        return self.finish(plot, ticks)

    def draw_cursor(self, plot: Plot) -> None:
        playhead = self.scene.playhead
        column = None if playhead.following else self.column_of(self.scale.position(playhead.cycle))
        if column is not None:
            plot.cursor(column)

    def finish(self, plot: Plot, ticks: list[float]) -> list[Line]:
        """The plot with the cursor and its axis. Of ticks on one row, the first is labelled."""
        look = self.look
        self.draw_cursor(plot)
        labels = {plot.row_of(tick): _tick_label(tick) for tick in reversed(ticks)}
        return [
            [look.span(f"{labels.get(row, ''):>{GUTTER - 1}} ", Ink.MUTED), *line]
            for row, line in enumerate(plot.lines())
        ]

    def on_click(self, event: events.Click) -> None:
        share = max(0, event.x - GUTTER) / (self.plot_width - 1)
        position = self.left + share * (self.right - self.left)
        self.post_message(self.Changed(self.scene.scale(self.scene.track).cycle_at(position)))

    def on_mouse_scroll_up(self) -> None:
        self.scene.zoom_by(1 / _WHEEL_ZOOM)
        self.post_message(self.Changed())

    def on_mouse_scroll_down(self) -> None:
        self.scene.zoom_by(_WHEEL_ZOOM)
        self.post_message(self.Changed())


def _tick_label(value: float) -> str:
    """As many digits as fit in the gutter."""
    texts = (
        f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e") for digits in range(6, 0, -1)
    )
    return next((text for text in texts if len(text) < GUTTER), "")
