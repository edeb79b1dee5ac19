"""Layers × heads, coloured by one measure, with a selected head."""

from typing import NamedTuple

import numpy as np
from rich.segment import Segment
from textual import events

from monitor.dashboard.drawing import heat
from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.plot import Plot, round_range, round_step
from monitor.dashboard.drawing.text import label, number, unit
from monitor.dashboard.layout import HEATMAP_CHROME
from monitor.dashboard.state.table import Floats
from monitor.dashboard.widgets.pane import Pane
from monitor.labels import head_name, layer_name
from monitor.records import Detail
from monitor.signals import SIGNALS

_GUTTER = 4
_TITLE_CELLS = 13
"""What the title takes besides the measure's name, and the legend's ramp and numbers."""
_LEAST_DEVIATIONS = 6.0
"""The least top of a scale in σ, so that noise alone leaves the heatmap dark."""


class Grid(NamedTuple):
    """The layers and heads in view, and the cells that each takes."""

    layers: range
    heads: range
    wide: int
    tall: int
    """In rows or, with `halves`, in half rows."""
    halves: bool

    def place(self, layer: int, head: int) -> tuple[int, int] | None:
        """The row and column of a head's first cell."""
        if layer not in self.layers or head not in self.heads:
            return None
        row = (layer - self.layers.start) * self.tall // (1 + self.halves)
        return row, (head - self.heads.start) * self.wide


class Heatmap(Pane):
    digit = "4"
    _grid: Grid | None = None
    _first_row = 0

    def signature(self) -> object:
        scene = self.scene
        entry = scene.transition, scene.event, scene.focus
        return scene.inspector.version, scene.head, scene.mode, scene.full_scale, entry

    def draw(self, width: int, height: int) -> list[Line]:
        scene, look, detail = self.scene, self.look, self.scene.inspector.detail
        name = [look.span(label(scene.mode), Ink.ACCENT)]
        values = scene.head_values(detail, scene.mode) if detail else None
        self._grid = None
        if detail is None or values is None or height <= HEATMAP_CHROME or width <= _GUTTER:
            why = self._why_not_taken() * (values is None) if detail else self.why_no_detail()
            return [self.title(width, "Heads", name), *self.prose(why, width)]

        matrix = np.full((len(detail.heads), max(detail.heads)), np.nan)
        matrix[np.arange(matrix.shape[1]) < np.array(detail.heads)[:, None]] = values
        shown = np.abs(matrix) if scene.mode == "difference" else matrix
        low, top = self._scale(shown)
        selected = scene.selected_head(detail)
        # A row or half a row for every layer is worth more than the legend and the heads' numbers.
        needs = [len(matrix), *[(len(matrix) + 1) // 2] * heat.has_half_cells(look)]
        tight = any(height - HEATMAP_CHROME < rows < height for rows in needs)
        self._first_row, room = (1, height - 1) if tight else (2, height - HEATMAP_CHROME)
        grid = self._grid = self._fit(matrix.shape, selected, width - _GUTTER, room)
        rows = [
            [self._layer_number(detail, grid, row, selected[0]), *line]
            for row, line in enumerate(
                self._cells(detail, matrix, (shown - low) / (top - low), grid).lines()
            )
        ]
        facts = self._facts(detail, grid, float(matrix[selected]))
        if tight:
            name = [look.cell(name[0], min(name[0].cell_length, max(3, width - 24)))]
            return [self.title(width, "Heads", name, facts[0]), *rows]
        ends = f"{low:.3g}", f"{top:.3g}"
        spare = width - name[0].cell_length - len("".join(ends)) - _TITLE_CELLS
        legend = heat.legend(look, *ends, min(8, width // 6, max(3, spare)))
        numbers = [look.gap(_GUTTER), *self._head_numbers(grid, selected[1])]
        return [self.title(width, "Heads", name, legend), numbers, *rows, look.joined(facts, width)]

    def _why_not_taken(self) -> str:
        track, row = self.scene.track, self.scene.playhead.row
        learning = track and row is not None and track.readings["learning"][row]
        if learning and self.scene.mode == "distance":
            return "Still learning what is normal for these heads."
        return "This measure was not taken in this cycle."

    def _scale(self, values: Floats) -> tuple[float, float]:
        """The ends of the colour scale: round numbers or, at full scale, the measure's 0 and 1."""
        mode, known = self.scene.mode, values[np.isfinite(values)]
        lowest, highest = float(known.min(initial=0)), float(known.max(initial=0))
        if mode in SIGNALS and SIGNALS[mode].range == (0, 1):
            fitted = highest > 1e-6 and not self.scene.full_scale
            return 0.0, min(1, round_step(highest)) if fitted else 1.0
        highest = max(highest, _LEAST_DEVIATIONS if unit(mode) == "σ" else 0)
        return round_range(lowest, highest) if highest - lowest > 1e-6 else (0.0, 1.0)

    def _fit(
        self, shape: tuple[int, ...], selected: tuple[int, int], width: int, rows: int
    ) -> Grid:
        layers, heads = shape
        halves = layers > rows and heat.has_half_cells(self.look)
        rows *= 1 + halves
        wide, tall = min(17, max(1, width // heads)), min(3, max(1, rows // layers))
        in_view = _around(selected[0], layers, rows), _around(selected[1], heads, width)
        return Grid(*in_view, wide, tall, halves)

    def _cells(self, detail: Detail, matrix: Floats, shares: Floats, grid: Grid) -> Plot:
        look, selected = self.look, self.scene.selected_head(detail)
        shown = shares[grid.layers.start : grid.layers.stop, grid.heads.start : grid.heads.stop]
        shades = heat.shades(shown)
        inks = shades.repeat(grid.tall, 0).repeat(grid.wide, 1)
        glyphs, inks, grounds = heat.cells(look, inks, halves=grid.halves)
        plot = Plot(look, glyphs.shape[1], len(glyphs), 0, 1)
        plot.glyphs, plot.inks, plot.grounds = glyphs, inks, grounds

        def write(layer: int, head: int, text: str, column: int) -> None:
            if place := grid.place(layer, head):
                row, column = place[0] + (grid.tall - 1) // 2, place[1] + column
                shade = int(shades[layer - grid.layers.start, head - grid.heads.start])
                plot.write(row, column, text, heat.legible_on(shade) if look.colour else Ink.TEXT)
                if look.colour:
                    plot.grounds[row, column : column + len(text)] = shade

        if grid.wide >= 6:
            for layer, head in np.argwhere(~np.isnan(matrix)).tolist():
                write(layer, head, f" {_figure(matrix[layer, head])} ", (grid.wide - 6) // 2)
        for layer, head, change in self.scene.marked_heads(detail):
            column = (grid.wide - 6) // 2 if grid.wide >= 6 else (grid.wide - 1) // 2
            write(layer, head, "!" if change is None else "▲" if change > 0 else "▼", column)
        if grid.wide >= 2:
            write(*selected, "[", 0)
            write(*selected, "]", grid.wide - 1)
        else:
            write(*selected, "+", 0)
        return plot

    def _head_numbers(self, grid: Grid, selected: int) -> Line:
        row = Plot(self.look, self.size.width - _GUTTER, 1, 0, 1)
        digits = len(str(grid.heads[-1]))
        step = next(step for step in (1, 2, 4, 8) if step * grid.wide > digits)
        for head in grid.heads:
            crowded = 0 < abs(head - selected) < step
            if head == selected or not (head % step or crowded):
                column = (head - grid.heads.start) * grid.wide
                column += max(0, grid.wide - len(str(head))) // 2
                column = min(column, row.width - len(str(head)))
                ink = Ink.ACCENT if head == selected else Ink.FAINT
                row.write(0, max(0, column), str(head), ink)
        return row.lines()[0]

    def _layer_number(self, detail: Detail, grid: Grid, row: int, selected: int) -> Segment:
        layers = grid.layers[row * (1 + grid.halves) // grid.tall :][: 1 + grid.halves]
        layer = selected if selected in layers else layers[0]
        text = layer_name(layer, detail.layers) if row % grid.tall == (grid.tall - 1) // 2 else ""
        ink = Ink.ACCENT if layer == selected else Ink.FAINT
        return self.look.cell(
            self.look.span(text + " " * (len(text) < _GUTTER), ink), _GUTTER, right=True
        )

    def _facts(self, detail: Detail, grid: Grid, value: float) -> list[Line]:
        """Of the selected head, the most important first."""
        look, mode = self.look, self.scene.mode
        layer, head = self.scene.selected_head(detail)
        name = look.span(f"{head_name(layer, head, detail.layers)} ", Ink.ACCENT, bold=True)
        parts = [[name, look.span(number(value) + unit(mode))]]
        if mode == "difference" and (found := self.scene.differences):
            signal = found.signals[self.scene.selected_index(detail)]
            parts = [[name, look.span(f"{value:+.1f}σ {label(signal)}")]]
        if (len(grid.layers), len(grid.heads)) != (len(detail.heads), max(detail.heads)):
            parts.append([look.span(f"of {len(detail.heads)}×{max(detail.heads)}", Ink.MUTED)])
        parts.append([look.span(f"layer Φ {number(float(detail.per_layer[layer]))}", Ink.MUTED)])
        parts.append([look.span(detail.layers[layer], Ink.FAINT)])
        return parts

    def on_click(self, event: events.Click) -> None:
        if not (grid := self._grid) or event.x < _GUTTER or event.y < self._first_row:
            return
        row = (event.y - self._first_row) * (1 + grid.halves) // grid.tall
        column = (event.x - _GUTTER) // grid.wide
        if row < len(grid.layers) and column < len(grid.heads):
            self.scene.head = grid.layers[row], grid.heads[column]
            if event.chain > 1:
                self.scene.view = "head"
            self.post_message(self.Changed())


def _figure(value: float) -> str:
    """Four cells at most. A number too long for them is left to the colour."""
    texts = (f"{value:z.{digits}f}" for digits in (2, 1, 0))
    return next((text for text in texts if len(text) <= 4), "")


def _around(selected: int, count: int, room: int) -> range:
    """The `room` indices of `count` to show, moving in steps of half a screen."""
    step = max(1, room // 2)
    first = max(0, min((selected - room // 4) // step * step, count - room))
    return range(first, min(count, first + room))
