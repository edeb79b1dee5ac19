"""Which stream and cycle this is, its level, Φ and dΦ/dt, and the time spent at each level."""

from monitor.dashboard.drawing.look import Line, width_of
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import duration, number, series_figure, series_label
from monitor.dashboard.state.track import LEVELS, Track
from monitor.dashboard.widgets.pane import Pane

_MOST_SCALARS = 4
_LADDER = 90
"""Cells that the times at the four levels may need, without their bars."""
_FIGURES = (
    "┏━┓|╺┓ |╺━┓|╺━┓|╻ ╻|┏━╸|┏━╸|╺━┓|┏━┓|┏━┓| ",
    "┃ ┃| ┃ |┏━┛| ━┫|┗━┫|┗━┓|┣━┓|  ┃|┣━┫|┗━┫| ",
    "┗━┛|╺┻╸|┗━╸|╺━┛|  ╹|╺━┛|┗━┛|  ╹|┗━┛|╺━┛|•",
)


class Header(Pane):
    def signature(self) -> object:
        scene, playhead = self.scene, self.scene.playhead
        pace = playhead.following, playhead.paused, playhead.speed, scene.seeking
        return scene.moment, pace, len(scene.store.tracks), scene.feed.finished, scene.view

    def draw(self, width: int, height: int) -> list[Line]:
        look, track, row = self.look, self.scene.track, self.scene.playhead.row
        bar = self._bar(width)
        if track is None or row is None or height < 3:
            return [bar]
        if track.newest is None:
            why = "No attention has come from this stream, so it has no Φ."
            return [
                bar,
                [look.span(f" {why}", Ink.MUTED)],
                [look.gap(1), *look.joined(self._others(track), width - 1)],
            ]
        facts = self._facts(track, row)
        if height < 4:
            line = look.joined(facts + self._others(track), width - 1)
            return [bar, [look.gap(1), *line], [look.gap(1), *self._ladder(track, row, width - 1)]]
        digits = self._large(track, row)
        room = width - width_of(digits[0])
        return [
            bar,
            digits[0] + look.joined(facts, room, 3),
            digits[1] + look.joined(self._others(track), room, 3),
            digits[2] + self._ladder(track, row, room),
        ]

    def _bar(self, width: int) -> Line:
        look, scene, on = self.look, self.scene, Ink.PANEL
        left = [look.span(" phi-monitor ", Ink.ACCENT, on, bold=True)]
        if (track := scene.track) is None or scene.view == "overview":
            return look.fit(left, width, on)
        left.append(look.span(f" {track.name}", Ink.TEXT, on, bold=True))
        if track.successor:
            left.append(look.span(" (before its restart)", Ink.MUTED, on))
        right = [look.gap(1, on), *self._states(track, width)]
        if len(scene.store.tracks) > 1:
            place = f"{scene.listed().index(track) + 1}/{len(scene.store.tracks)}"
            right += [look.span("tab ", Ink.ACCENT, on), look.span(f"{place}  ", Ink.MUTED, on)]
        if (row := scene.playhead.row) is not None:
            timeline = track.timeline
            place = f"cycle {timeline['cycle'][row]:,.0f}"
            if not scene.playhead.following:
                place += f" of {timeline.last:,}{'' if scene.feed.finished else '+'}"
            if (step := timeline.value("step", row)) is not None:
                redone = " (redone)" * bool(track.newest and timeline.value("redone", row))
                place = f"{place}  " * (width >= 100) + f"step {step:,.0f}{redone}"
            place += f"  {duration(timeline.value('time', row) or 0)} "
            right.append(look.span(place, Ink.TEXT, on))
        return look.apart(left, [*right, look.badge(*self._pace())], width, on)

    def _states(self, track: Track, width: int) -> Line:
        """What holds at the cursor for as long as it lasts: a loop, or learning the normal."""
        look, row, readings = self.look, self.scene.playhead.row, track.readings
        if row is None or track.newest is None:
            return []
        line = []
        if period := readings.value("loop", row):
            length = f" of {period:,.0f} token{'s' * (period > 1)}" * (width >= 100)
            line += [look.badge(f"LOOP{length}", Ink.WARNING), look.gap(2, Ink.PANEL)]
        if readings["learning"][row]:
            words = "learning what is normal" if width >= 130 else "learning"
            line += [look.span(words, Ink.ACCENT, Ink.PANEL), look.gap(2, Ink.PANEL)]
        return line

    def _pace(self) -> tuple[str, int]:
        scene, playhead = self.scene, self.scene.playhead
        speed = f"{playhead.speed:g}×" if playhead.speed >= 1 else f"1/{1 / playhead.speed:.3g}×"
        if scene.seeking:
            return "SEEKING", Ink.WARNING
        if playhead.paused:
            return "PAUSED" + f" {speed}" * (playhead.speed != 1), Ink.WARNING
        if playhead.at_end and scene.feed.finished:
            return "END", Ink.MUTED
        return ("FOLLOWING", Ink.ACCENT) if playhead.following else (f"▶ {speed}", Ink.ACCENT)

    def _facts(self, track: Track, row: int) -> list[Line]:
        look, readings = self.look, track.readings
        rank = int(readings["level"][row])
        rate = readings.value("dphi_dt", row)
        facts = [
            [look.badge(LEVELS[rank], self._ink(track, row))],
            self._fact("Φ", number(readings.value("phi_ema", row))),
            self._fact("raw", number(readings.value("phi", row))),
            self._fact("dΦ/dt", number(rate, "+") + "/s" * (rate is not None)),
        ]
        tokens = f"{readings['tokens'][row]:.0f} tokens"
        if readings["warming"][row]:
            facts[0].append(look.span(f" warming: {tokens}", Ink.WARNING))
        elif self.size.height > 3:
            facts.append(self._fact("window", tokens))
        if readings["gap"][row]:
            facts.append([look.span("after a gap", Ink.WARNING)])
        return facts

    def _others(self, track: Track) -> list[Line]:
        """The other kinds of Φ, then the user's first scalars, then the means over heads."""
        measures = [one for one in track.series if not one.logged]
        kinds = [one for one in measures if one.name in ("cross_modal", "spread")]
        logged = [one for one in track.series if one.logged][:_MOST_SCALARS]
        means = [one for one in measures if one not in kinds and self.size.height > 3]
        cycle = self.scene.playhead.cycle
        return [
            self._fact(
                series_label(*one), series_figure(*one, track.value_at(one, cycle)), one in means
            )
            for one in kinds + logged + means
        ]

    def _fact(self, name: str, value: str, quiet: bool = False) -> Line:
        look = self.look
        if quiet:
            return [look.span(f"{name} ", Ink.FAINT), look.span(value, Ink.MUTED)]
        return [look.span(f"{name} ", Ink.MUTED), look.span(value, bold=True)]

    def _ink(self, track: Track, row: int) -> int:
        readings = track.readings
        return Ink.MUTED if readings["warming"][row] else Ink.LEVEL + int(readings["level"][row])

    def _large(self, track: Track, row: int) -> list[Line]:
        """Smoothed Φ in figures three rows tall, to read from across the room."""
        if self.look.ascii:
            return [[self.look.gap(1)]] * 3
        phi = min(max(track.readings.value("phi_ema", row) or 0, 0), 1)
        places = ["0123456789.".index(char) for char in f"{abs(phi):.2f}"]
        rows = ["".join(figures.split("|")[place] for place in places) for figures in _FIGURES]
        return [[self.look.span(f" {text}   ", self._ink(track, row))] for text in rows]

    def _ladder(self, track: Track, row: int, width: int) -> Line:
        """The time at each level up to the cursor, with bars where there is room."""
        look = self.look
        spent = [float(track.readings[level][row]) for level in LEVELS]
        total, bar, parts = sum(spent) or 1.0, min(16, (width - _LADDER) // len(LEVELS)), []
        for rank, (level, seconds) in enumerate(zip(LEVELS, spent, strict=True)):
            ink, plain = (Ink.LEVEL + rank, Ink.MUTED) if seconds else (Ink.FAINT, Ink.FAINT)
            figures = f" {duration(seconds)} {seconds / total:.0%}"
            parts.append([look.span(level, ink), look.span(figures, plain)])
            if bar > 2:
                parts[-1] += [look.gap(1), *look.bar(seconds / total, bar, ink)]
        spare = width - sum(map(width_of, parts))
        return look.joined(parts, width, gap=min(3, max(1, spare // 3)))
