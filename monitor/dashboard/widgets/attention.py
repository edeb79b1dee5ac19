"""The selected head's attention map: queries down, keys across."""

from itertools import pairwise

import numpy as np
from rich.segment import Segment

from monitor.dashboard.drawing import heat
from monitor.dashboard.drawing.look import Ints, Line, width_of
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import token_name
from monitor.dashboard.state.table import Floats
from monitor.dashboard.widgets.pane import Pane
from monitor.labels import head_name
from monitor.records import Block

_KEY_ROWS = 2
_MOST_KEYS = 6
_NOTABLE = 0.05


class AttentionMap(Pane):
    """Where tokens outnumber cells, a cell shows the greatest weight among its tokens."""

    digit = "9"

    def signature(self) -> object:
        scene, inspector = self.scene, self.scene.inspector
        head = inspector.detail and scene.selected_head(inspector.detail)
        compared = scene.focus, inspector.before and inspector.before[0]
        return inspector.key, inspector.maps_cycle, head, scene.query, scene.view, compared

    def draw(self, width: int, height: int) -> list[Line]:
        scene, look, detail = self.scene, self.look, self.scene.inspector.detail
        self.digit = "" if scene.view == "head" else "9"
        windows = self._windows()
        if detail is None or self.id not in windows:
            name = "Before" if self.id == "before" else "Attention"
            return [self.title(width, name), *self.prose(self._why_empty(), width)]
        cycle, window = windows[self.id]
        index = scene.selected_index(detail)
        weights = np.nan_to_num(window.rows[index].astype(np.float32))
        # Maps that stand side by side share one scale.
        top = max(1e-6, *(float(np.nan_to_num(w.rows[index]).max()) for _, w in windows.values()))
        about = [look.span(head_name(*scene.selected_head(detail), detail.layers), Ink.ACCENT)]
        name = "Attention"
        if scene.view == "head" and scene.focus:
            name = (
                "Before"
                if self.id == "before"
                else "Attention"
                if cycle < scene.focus.cycle
                else "After"
            )
            about.append(look.span(f" cycle {cycle:,}", Ink.MUTED))
        title = self.title(
            width,
            name,
            about,
            heat.legend(look, "0", f"{top:.2f}"),
            [look.span("square-root scale; rows read columns", Ink.FAINT)],
        )
        if height < 6 or width < 20:
            return [title]
        return [title, *self._map(window, weights, top, width, height - 1)]

    def _windows(self) -> dict[str | None, tuple[int, Block]]:
        """By the pane that shows it: each window that is held, after its cycle."""
        inspector, windows = self.scene.inspector, {}
        if inspector.maps and inspector.maps_cycle is not None:
            windows["map" if self.id == "before" else self.id] = (
                inspector.maps_cycle,
                inspector.maps,
            )
        if inspector.before:
            windows["before"] = inspector.before
        heads = sum(inspector.detail.heads) if inspector.detail else 0
        return {pane: held for pane, held in windows.items() if len(held[1].rows) == heads}

    def _why_empty(self) -> str:
        inspector, track, focus = self.scene.inspector, self.scene.track, self.scene.focus
        if self.id == "before" and track and focus and not track.before(focus):
            return "This run has no cycle from before the change."
        if inspector.detail is None:
            return self.why_no_detail()
        if inspector.maps_cycle is None:
            return ""
        if self.scene.source.live:
            return "This cycle's maps are no longer held in memory. Record (r) to keep them all."
        return "The recording has readings but no maps for this cycle."

    def _map(
        self, window: Block, weights: Floats, top: float, width: int, height: int
    ) -> list[Line]:
        look, size, opened = self.look, window.size, self.scene.view == "head"
        texts = window.tokens or ("",) * size
        names = [token_name(text, window.start + index) for index, text in enumerate(texts)]
        gutter = min(max(width - size, 8), 20) if opened else min(8, width // 5)
        halves = heat.has_half_cells(look)
        room = (height - (_KEY_ROWS + 1) * opened) * (1 + halves)
        down = _starts(size, min(room, width - gutter) if opened and self.scene.focus else room)
        across = _starts(size, min(width - gutter, len(down) * (2 if halves else 4)))
        pooled = np.maximum.reduceat(np.maximum.reduceat(weights, down, 0), across, 1)
        inks = heat.shades(np.sqrt(np.maximum(pooled, 0) / top))
        rows = look.grid(*heat.cells(look, inks, halves=halves))

        query = size - 1 - self.scene.query % size
        firsts = [*down[:: 1 + halves].tolist(), size]
        lines = []
        for line, (first, stop) in zip(rows, pairwise(firsts), strict=True):
            chosen = opened and first <= query < stop
            text = "".join(texts[first:stop]).strip(" ") if window.tokens else names[first]
            span = look.span(text if stop > first else "", Ink.MUTED)
            if chosen:
                span = look.span(names[query], Ink.ACCENT, bold=True)
            pointer = look.span("▶" if chosen else " ", Ink.ACCENT)
            lines.append([look.cell(span, gutter - 1, right=True), pointer, *line])
        if opened:
            keys = self._keys(names, across, weights[query], width - gutter)
            lines += [[look.gap(gutter), *line] for line in keys]
            lines.append(self._reads(names, weights[query], query, width))
        return lines

    def _keys(self, names: list[str], across: Ints, row: Floats, width: int) -> list[Line]:
        """Labels under their columns: the keys that the query reads, then others as they fit."""
        look, taken = self.look, np.zeros((_KEY_ROWS, width + 1), bool)
        labels: list[dict[int, Segment]] = [{} for _ in taken]
        read = [key for key in np.argsort(-row)[:_MOST_KEYS].tolist() if row[key] >= _NOTABLE]
        for key in dict.fromkeys([*read, *across.tolist()]):
            column = int(across.searchsorted(across[across.searchsorted(key, "right") - 1]))
            ink = Ink.ACCENT if key in read else Ink.FAINT
            span = look.span(f"│{names[key][:12]}", ink, bold=key in read)
            stop = column + span.cell_length + 1
            free = [line for line, cells in enumerate(taken) if not cells[column:stop].any()]
            if free and (key in read or (free[0] == 0 and stop <= width)):
                labels[free[0]][column], taken[free[0], column:stop] = span, True
        lines: list[Line] = [[] for _ in labels]
        for line, placed in zip(lines, labels, strict=True):
            for column, span in sorted(placed.items()):
                line += [look.gap(column - width_of(line)), span]
        return lines

    def _reads(self, names: list[str], row: Floats, query: int, width: int) -> Line:
        """The keys that the chosen query gives most weight."""
        look = self.look
        parts = [[look.span(names[query], Ink.ACCENT, bold=True), look.span(" reads", Ink.MUTED)]]
        for key in np.argsort(-row)[:_MOST_KEYS].tolist():
            if row[key] >= 0.005:
                facts = f" {row[key]:.2f} ({key - query:+})"
                parts.append([look.span(names[key], bold=True), look.span(facts, Ink.MUTED)])
        return look.joined(parts, width)

    def on_mouse_scroll_up(self) -> None:
        self.scene.query += 1
        self.post_message(self.Changed())

    def on_mouse_scroll_down(self) -> None:
        self.scene.query -= 1
        self.post_message(self.Changed())


def _starts(tokens: int, room: int) -> Ints:
    """The first token of each cell. With room to spare, each token has the same number of cells."""
    cells = max(1, room) if tokens > room else tokens * min(room // tokens, 8)
    return np.arange(cells) * tokens // cells
