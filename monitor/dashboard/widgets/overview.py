"""Every run and stream, one a row."""

import numpy as np
from textual import events

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import number
from monitor.dashboard.state.track import LEVELS, Track
from monitor.dashboard.widgets.pane import Pane
from monitor.dashboard.widgets.status import STATE_INKS
from monitor.records import Event, Status

_SPARKS = "▁▂▃▄▅▆▇█"
_ROWS_A_SPARK = 4
_ROOM_FOR_NEWS = 40
_FIGURES = 50
"""Cells for the state, level, Φ, dΦ/dt and cycle."""


class Overview(Pane):
    _shown: tuple[Track | str, ...] = ()

    def signature(self) -> object:
        scene = self.scene
        return scene.store.version, scene.highlighted, tuple(scene.pinned), scene.by_phi

    def draw(self, width: int, height: int) -> list[Line]:
        look, scene, tracks = self.look, self.scene, self.scene.listed()
        runs = {track.key.run for track in tracks}
        silent = sorted(run for run in scene.store.statuses if run and run not in runs)
        rows: list[Track | str] = [*tracks, *silent]
        index = tracks.index(scene.highlighted) if scene.highlighted in tracks else 0
        room = max(1, height - 2)
        first = max(0, min(index - room // 2, len(rows) - room))
        self._shown = tuple(rows[first : first + room])

        longest = max((len(row if isinstance(row, str) else row.name) for row in rows), default=0)
        name = max(12, min(longest + 1, width - _FIGURES - 12, 48))
        spark = max(0, min(24, width - name - _FIGURES - 3))
        title = self.title(
            width,
            "Runs",
            [
                look.span(
                    f"{len(runs) + len(silent)} by {'Φ' if scene.by_phi else 'name'}", Ink.MUTED
                )
            ],
            *self._census(tracks),
        )
        heading = [
            look.cell(look.span(text, Ink.FAINT), cells, right=right)
            for text, cells, right in (
                ("  run", name + 2, False),
                ("state", 10, False),
                ("level", 11, False),
                ("Φ", 7, True),
                ("dΦ/dt", 10, True),
                ("cycle", 11, True),
                ("  recent Φ", spark + 2, False),
            )
        ]
        return [title, heading, *(self._row(row, name, spark, width) for row in self._shown)]

    def _census(self, tracks: list[Track]) -> list[Line]:
        levels = [track.newest.level for track in tracks if track.newest and not track.successor]
        return [
            [self.look.span(f"{count} {level}", Ink.LEVEL + rank)]
            for rank, level in enumerate(LEVELS)
            if (count := levels.count(level))
        ]

    def _row(self, row: Track | str, name_width: int, spark: int, width: int) -> Line:
        look, scene = self.look, self.scene
        track = row if isinstance(row, Track) else None
        chosen = track is not None and track is scene.highlighted
        on = Ink.CURSOR if chosen else Ink.PAPER
        status = scene.store.statuses.get(track.key.run if track else str(row))
        note = _news(track, status)

        def cell(text: str, cells: int, ink: int = Ink.TEXT, *, right: bool = False) -> Line:
            return [look.cell(look.span(text, ink, on, bold=chosen), cells, right=right)]

        line = cell(
            ("▶" if chosen else " ") + ("◆" if track in scene.pinned else " "), 2, Ink.ACCENT
        )
        line += cell(track.name if track else str(row), name_width - 1) + cell("", 1)
        if track and track.successor:
            line += cell("restarted", 10, Ink.FAINT)
        else:
            line += cell(status.state, 10, STATE_INKS[status.state]) if status else cell("", 10)
        if track and (reading := track.newest):
            ink = Ink.MUTED if reading.warming else Ink.LEVEL + LEVELS.index(reading.level)
            line += cell("warming" if reading.warming else reading.level, 11, ink)
            line += cell(number(reading.phi_ema), 7, right=True)
            line += cell(number(reading.dphi_dt, "+"), 10, Ink.MUTED, right=True)
            line += cell(f"{reading.cycle:,}", 11, Ink.MUTED, right=True)
            if not note or width - name_width - _FIGURES - spark > _ROOM_FOR_NEWS:
                line += cell(f"  {_sparkline(track, spark)}", spark + 2, ink)
        if note:
            line.append(look.span(f"  {note}", Ink.WARNING, on))
        return look.fit(line, width, on)

    def on_click(self, event: events.Click) -> None:
        if 2 <= event.y < len(self._shown) + 2 and isinstance(
            row := self._shown[event.y - 2], Track
        ):
            self.scene.highlighted, self.scene.view = row, "main"
            self.scene.playhead.select(row)
            self.post_message(self.Changed())


def _sparkline(track: Track, width: int) -> str:
    """Smoothed Φ from 0 to 1, newest at the right."""
    values = track.readings["phi_ema"][::-_ROWS_A_SPARK][:width][::-1]
    steps = np.fmin(np.fmax(values * len(_SPARKS), 0), len(_SPARKS) - 1).astype(int)
    return "".join([_SPARKS[step] for step in steps.tolist()]).rjust(width)


def _news(track: Track | None, status: Status | None) -> str:
    """The cause of the run's state or, if it is the last thing that happened, its trouble."""
    if status and status.note:
        return status.note
    if track and track.newest and track.newest.loop:
        return f"in a loop of {track.newest.loop:,} tokens"
    last = track.journal.entries[-1].record if track and track.journal.entries else None
    return last.message if isinstance(last, Event) and last.severity != "info" else ""
