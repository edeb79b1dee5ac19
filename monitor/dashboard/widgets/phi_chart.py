"""Raw and smoothed Φ over the level bands, with a ribbon of levels and markers beneath."""

import math
from itertools import pairwise

import numpy as np

from monitor.dashboard.drawing.envelope import Columns, Envelope, extremes
from monitor.dashboard.drawing.look import Ints, Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.plot import Plot
from monitor.dashboard.state.journal import JournalEntry, count_until
from monitor.dashboard.state.track import LEVELS, Track
from monitor.dashboard.widgets.chart import GUTTER, Chart, overlay_letter
from monitor.dashboard.widgets.log import marker


class PhiChart(Chart):
    digit = "1"

    def draw_chart(self, width: int, height: int) -> list[Line]:
        track = self.scene.track
        if track is None or height < 3:
            return [self.title(width, "Φ")]
        columns = self.columns(track.readings)
        raw, smooth = columns.envelope("phi"), columns.envelope("phi_ema")
        backdrops = list(self.backdrops(track, "phi_ema"))
        axis = self._axis([raw, smooth, *(one.envelope for one in backdrops)])
        plot = Plot(self.look, self.plot_width, height - 2, *axis)

        thresholds = self.scene.source.settings.levels.thresholds
        crossed = [threshold for threshold in thresholds if plot.low < threshold < plot.high]
        ranks = np.searchsorted(thresholds, plot.row_values())
        plot.grounds[:] = Ink.BAND + ranks[:, None]
        for threshold in crossed:
            plot.rule(threshold)
        inks = self._inks(track, columns)
        self.draw_backdrops(plot, backdrops)
        plot.trace(raw, Ink.FAINT, faint=True)
        plot.trace(smooth, inks)
        self._name_bands(plot, ranks)
        transitions = self._by_column(track.journal.transitions)
        for column, _ in transitions if len(transitions) < plot.width // 6 else ():
            plot.upright(column, "┊", Ink.RULE)

        ribbon = [self.look.span(f"{'level':>{GUTTER - 1}} ", Ink.FAINT)]
        ribbon += self._ribbon(track, columns, smooth, inks)
        ticks = [*crossed, plot.high, plot.low]
        return [self._heading(width), *self.finish(plot, ticks), ribbon]

    def _axis(self, envelopes: list[Envelope]) -> tuple[float, float]:
        """Tenths that enclose the lines, and at least one threshold to judge them by."""
        found = extremes(envelopes)
        if self.scene.full_scale or found is None:
            return 0.0, 1.0
        low, high = found
        thresholds = self.scene.source.settings.levels.thresholds
        nearest = min(thresholds, key=lambda threshold: abs(2 * threshold - low - high))
        low, high = min(low, nearest - 0.02), max(high, nearest + 0.02)
        return max(0, math.floor(10 * low) / 10), min(1, math.ceil(10 * high) / 10)

    def _inks(self, track: Track, columns: Columns) -> Ints:
        """The colour of the level in force at the end of each cell, or grey while warming."""
        if not len(readings := track.readings):
            return np.full(self.plot_width, Ink.MUTED)
        rows = np.maximum(columns.starts[2::2] - 1, 0)
        levels = Ink.LEVEL + readings["level"][rows].astype(int)
        return np.where(readings["warming"][rows] > 0, Ink.MUTED, levels)

    def _heading(self, width: int) -> Line:
        look, scene = self.look, self.scene
        keys = [
            [look.span(f"{overlay_letter(index)} {track.name}", Ink.OVERLAY + index)]
            for index, track in enumerate(scene.overlaid())
        ]
        if keys:
            room = max(8, (width - 10) // len(keys) - 2)
            keys = [[look.cell(span, min(room, span.cell_length))] for (span,) in keys]
        else:
            keys = [[look.span("━ smoothed", Ink.MUTED)], [look.span("· raw", Ink.FAINT)]]
        if scene.zoom:
            keys.insert(0, [look.span(f"zoom {scene.zoom:,} cycles", Ink.ACCENT)])
        return self.title(width, "Φ", None, *keys)

    def _name_bands(self, plot: Plot, ranks: Ints) -> None:
        """Name each band in a corner that no line passes through."""
        lines = (plot.glyphs != 32) & (plot.inks != Ink.RULE)
        for rank in set(ranks.tolist()):
            name = f" {LEVELS[rank]} "
            rows = np.flatnonzero(ranks == rank).tolist()
            corners = [(row, x) for x in (0, plot.width - len(name)) for row in rows if x >= 0]
            for row, column in corners:
                if not lines[row, column : column + len(name)].any():
                    plot.write(row, column, name, Ink.FAINT)
                    break

    def _by_column(self, entries: list[JournalEntry]) -> list[tuple[int, JournalEntry]]:
        """The last entry in each column that has any."""
        left, right = self.left, self.right
        first, stop = count_until(entries, left - 0.5), count_until(entries, right)
        if stop - first > self.plot_width:
            edges = np.linspace(left - 0.5, right, self.plot_width + 1).tolist()
            counts = [count_until(entries, edge) for edge in edges]
            shown = [entries[after - 1] for before, after in pairwise(counts) if after > before]
        else:
            shown = entries[first:stop]
        return [(x, entry) for entry in shown if (x := self.column_of(entry.cycle)) is not None]

    def _ribbon(self, track: Track, columns: Columns, line: Envelope, inks: Ints) -> Line:
        """The level in force, gaps too short to see in the line, and the journal's markers."""
        ribbon = Plot(self.look, self.plot_width, 1, 0, 1)
        ribbon.inks[0] = inks
        present = ~np.isnan(_by_cell(line.low))
        lost = _by_cell(columns.reduce(np.fmax, "gap")) > 0
        for glyph, where in ("━", present), ("~", present & (inks == Ink.MUTED)), ("×", lost):
            ribbon.glyphs[0, where] = ord(self.look.span(glyph).text)
        for column, entry in self._by_column(track.journal.entries):
            ribbon.write(0, column, *marker(entry.record))
        self.draw_cursor(ribbon)
        return ribbon.lines()[0]


def _by_cell(dots: np.ndarray) -> np.ndarray:
    return np.asarray(np.fmax(dots[::2], dots[1::2]))
