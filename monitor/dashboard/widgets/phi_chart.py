"""Raw and smoothed Φ over the level and noise bands, with a ribbon of markers beneath."""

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
from monitor.records import Event


class PhiChart(Chart):
    digit = "1"

    def draw_chart(self, width: int, height: int) -> list[Line]:
        track = self.scene.track
        if track is None or height < 3:
            return [self.title(width, "Φ")]
        columns = self.columns(track, track.readings)
        raw, smooth = columns.envelope("phi"), columns.envelope("phi_ema")
        backdrops = list(self.backdrops(track, "phi_ema"))
        band = Envelope(columns.envelope("band_low").low, columns.envelope("band_high").high)
        axis = self._axis([raw, smooth, band, *(one.envelope for one in backdrops)])
        plot = Plot(self.look, self.plot_width, height - 2, *axis)

        thresholds = self.scene.source.settings.levels.thresholds
        crossed = [threshold for threshold in thresholds if plot.low < threshold < plot.high]
        ranks = np.searchsorted(thresholds, plot.row_values())
        plot.grounds[:] = Ink.BAND + ranks[:, None]
        for threshold in crossed:
            plot.rule(threshold)
        plot.shade(band, Ink.NOISE)
        inks = self._inks(track, columns)
        self.draw_backdrops(plot, backdrops)
        plot.trace(raw, Ink.FAINT, faint=True)
        plot.trace(smooth, inks)
        self._name_bands(plot, ranks)
        findings = self._by_column(track, track.journal.findings)
        for column, entry in findings if len(findings) < plot.width // 6 else ():
            plot.upright(column, "┊", marker(entry.record)[1] if _is_trouble(entry) else Ink.RULE)

        ribbon = [self.look.span(f"{'level':>{GUTTER - 1}} ", Ink.FAINT)]
        ribbon += self._ribbon(track, columns, smooth, inks)
        ticks = [*crossed, plot.high, plot.low]
        return [
            self._heading(width, banded=not np.isnan(band.low).all()),
            *self.finish(plot, ticks),
            ribbon,
        ]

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
        rows = columns.last_rows()[1::2]
        levels = Ink.LEVEL + readings["level"][rows].astype(int)
        return np.where(readings["warming"][rows] > 0, Ink.MUTED, levels)

    def _heading(self, width: int, *, banded: bool) -> Line:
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
            swatch = look.gap(2, Ink.NOISE) if look.colour else look.span("▒", Ink.FAINT)
            keys += [[swatch, look.span(" noise", Ink.FAINT)]] * banded
        if scene.zoom:
            zoom = f"zoom {round(scene.zoom, 2):,} {self.scale.unit}s"
            keys.insert(0, [look.span(zoom, Ink.ACCENT)])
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

    def _by_column(
        self, track: Track, entries: list[JournalEntry]
    ) -> list[tuple[int, JournalEntry]]:
        """The last entry in each column that has any."""
        found: list[tuple[int, JournalEntry]] = []
        for piece in self.pieces(track) if entries else ():
            ends = np.ceil(piece.edges[::2]) - 1  # The last cycle before each column.
            first, stop = count_until(entries, ends[0]), count_until(entries, ends[-1])
            if stop - first > self.plot_width:
                counts = pairwise(count_until(entries, end) for end in ends.tolist())
                found += [(x, entries[now - 1]) for x, (was, now) in enumerate(counts) if now > was]
            else:
                found += [(int(ends.searchsorted(e.cycle)) - 1, e) for e in entries[first:stop]]
        return found

    def _ribbon(self, track: Track, columns: Columns, line: Envelope, inks: Ints) -> Line:
        """The level in force, gaps too short to see in the line, and the journal's markers."""
        ribbon = Plot(self.look, self.plot_width, 1, 0, 1)
        ribbon.inks[0] = inks
        present = ~np.isnan(_by_cell(line.low))
        learning, looping, lost = (
            _by_cell(columns.envelope(name).high if joined else columns.reduce(np.fmax, name)) > 0
            for name, joined in (("learning", True), ("loop", True), ("gap", False))
        )
        warming = present & (inks == Ink.MUTED)
        for glyph, where in (
            ("━", present),
            ("─", learning),
            ("~", warming),
            ("∞", looping),
            ("×", lost),
        ):
            ribbon.glyphs[0, where] = ord(self.look.span(glyph).text)
        ribbon.inks[0, looping] = Ink.WARNING
        # A warning is not hidden by a notice that shares its column.
        findings = self._by_column(track, track.journal.findings)
        troubles = [each for each in findings if _is_trouble(each[1])]
        for column, entry in self._by_column(track, track.journal.entries) + troubles:
            ribbon.write(0, column, *marker(entry.record))
        self.draw_cursor(ribbon)
        return ribbon.lines()[0]


def _is_trouble(entry: JournalEntry) -> bool:
    return isinstance(entry.record, Event) and entry.record.severity != "info"


def _by_cell(dots: np.ndarray) -> np.ndarray:
    return np.asarray(np.fmax(dots[::2], dots[1::2]))
