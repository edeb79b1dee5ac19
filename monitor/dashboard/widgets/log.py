"""Transitions, marks and events. The one that the cursor has last passed is spelled out."""

from textual import events

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import number, token_name
from monitor.dashboard.state.journal import JournalEntry, count_until
from monitor.dashboard.state.scales import BY_CYCLE
from monitor.dashboard.state.track import LEVELS, Track
from monitor.dashboard.widgets.pane import Pane
from monitor.labels import head_change, head_name
from monitor.records import Event, Mark, Transition

_SEVERITIES = {"info": ("i", Ink.MUTED), "warning": ("!", Ink.WARNING), "error": ("!", Ink.ERROR)}


def marker(record: Transition | Mark | Event) -> tuple[str, int]:
    """The glyph and ink that stand for a record, here and under the chart."""
    if isinstance(record, Transition):
        before, after = LEVELS.index(record.before), LEVELS.index(record.after)
        return "▲" if after > before else "▼", Ink.LEVEL + after
    return ("◆", Ink.ACCENT) if isinstance(record, Mark) else _SEVERITIES[record.severity]


class Log(Pane):
    digit = "6"
    _cycles: tuple[int, ...] = ()
    """Of each row on screen, for the mouse."""

    def signature(self) -> object:
        track, playhead = self.scene.track, self.scene.playhead
        entries = track.journal.entries if track else []
        last = entries and (entries[-1].record, entries[-1].count)
        passed = count_until(entries, playhead.cycle)
        here = playhead.paused and passed and entries[passed - 1].cycle == playhead.cycle
        shown = self.scene.inspector.layers, self.scene.event, self.scene.view
        scale = self.scene.scale(track)
        return track, len(entries), last, passed, here, playhead.following, shown, scale

    def draw(self, width: int, height: int) -> list[Line]:
        look, track, playhead = self.look, self.scene.track, self.scene.playhead
        self._cycles = ()
        if track is None or not (entries := track.journal.entries):
            hint = "Transitions, events and marks (m) will be listed here."
            return [self.title(width, "Log"), *self.prose(hint, width, Ink.FAINT)]
        passed = len(entries) if playhead.following else count_until(entries, playhead.cycle)
        if chosen := self.scene.event or self.scene.transition:
            earlier = range(count_until(entries, chosen.cycle), 0, -1)
            passed = next((i for i in earlier if entries[i - 1].record == chosen), passed)
        current, room = passed - 1, height - 1
        scale = self.scene.scale(track)
        digits = len(f"{int(scale.bounds(0, entries[-1].cycle)[1]):,}")

        def rows(index: int) -> list[tuple[int, Line]]:
            lines = self._lines(track, entries[index], digits, width, full=index == current)
            return [(entries[index].cycle, line) for line in lines]

        middle = rows(current) if passed else []
        before = [row for index in range(max(0, current - room), current) for row in rows(index)]
        after = [row for index in range(current + 1, len(entries))[:room] for row in rows(index)]
        spare = max(0, room - len(middle))
        kept = min(len(before), spare - min(len(after), spare // 2))
        shown = (before[len(before) - kept :] + middle + after)[:room]
        self._cycles = tuple(cycle for cycle, _ in shown)
        title = self.title(
            width,
            "Log" if scale is BY_CYCLE else "Log by step",
            [look.span(f"{current + 1}/{len(entries)}", Ink.MUTED)],
            *self._tally(track),
        )
        return [title, *(line for _, line in shown)]

    def _tally(self, track: Track) -> list[Line]:
        """Trouble stays in sight after it has scrolled away."""
        look, journal = self.look, track.journal
        tally = [
            [look.span(f"! {count:,} {severity}{'s' * (count > 1)}", _SEVERITIES[severity][1])]
            for severity in ("error", "warning")
            if (count := journal.severities[severity])
        ]
        return [*tally, [look.span("n/N ", Ink.ACCENT), look.span("events", Ink.FAINT)]]

    def _lines(
        self, track: Track, entry: JournalEntry, digits: int, width: int, *, full: bool
    ) -> list[Line]:
        look, record, playhead = self.look, entry.record, self.scene.playhead
        glyph, ink = marker(record)
        place = self.scene.scale(track).number(entry.cycle)
        here = (
            full
            and playhead.paused
            and (entry.cycle == playhead.cycle or record == self.scene.event)
        )
        start = [
            look.span(f"{place:>{digits},}", *((Ink.PAPER, Ink.TEXT) if here else (Ink.MUTED,))),
            look.span(f" {glyph} ", ink, bold=True),
        ]
        indent, room = look.gap(digits + 3), width - digits - 3
        if isinstance(record, Transition):
            first, *rest = self._transition(record, room, full=full)
        elif isinstance(record, Mark):
            first, rest = [look.span(record.label or "mark", ink)], []
        else:
            text = record.message + (f" (×{entry.count:,})" if entry.count > 1 else "")
            if record.run and record.run != track.key.run:
                text = f"{record.run}: {text}"
            elif record.stream and record.stream != track.key.stream:
                text = f"{record.stream}: {text}"
            if record.step not in (None, place):
                text = f"step {record.step:,}: {text}"
            first, *rest = self.prose(text, room, ink) if full else [[look.span(text, ink)]]
            if full and record.heads:
                heads = ([look.span(head_change(change), bold=True)] for change in record.heads)
                rest.append(look.joined([[look.span("heads", Ink.MUTED)], *heads], room))
        return [start + first, *([indent, *line] for line in rest)]

    def _transition(self, transition: Transition, width: int, *, full: bool) -> list[Line]:
        look = self.look
        before, after = (
            look.span(level, Ink.LEVEL + LEVELS.index(level), bold=full)
            for level in (transition.before, transition.after)
        )
        facts = [f"Φ {number(transition.phi_ema)}", f"at {transition.time:,.1f}s"]
        if transition.step is not None:
            facts.append(f"step {transition.step:,}")
        parts = [[before, look.span(" → ", Ink.MUTED), after]]
        lines = [look.joined(parts + [[look.span(fact, Ink.MUTED)] for fact in facts], width)]
        heads = [
            [
                look.span(head_name(move.layer, move.head, self.scene.inspector.layers), bold=True),
                look.span(f" {move.change:+.2f} to {move.phi:.2f}", Ink.MUTED),
            ]
            for move in transition.heads
        ]
        tokens = [
            [
                look.span(token_name(token.text, token.position)[:24], bold=True),
                look.span(f" #{token.position}" if token.text else "", Ink.MUTED),
            ]
            for token in transition.tokens
        ]
        for name, items in (("heads ", heads), ("tokens", tokens)):
            if full and items:
                lines.append(look.joined([[look.span(name, Ink.MUTED)], *items], width))
        return lines

    def on_click(self, event: events.Click) -> None:
        if 0 < event.y <= len(self._cycles):
            self.post_message(self.Changed(self._cycles[event.y - 1]))
