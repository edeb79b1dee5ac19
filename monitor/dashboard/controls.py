"""What the keys and the mouse do."""

import time
from typing import Literal, Protocol

from monitor.dashboard.errands import Errands
from monitor.dashboard.layout import Plan
from monitor.dashboard.state.journal import beside
from monitor.dashboard.state.scales import BY_CYCLE
from monitor.dashboard.state.scene import MOST_OVERLAID, Scene
from monitor.dashboard.state.track import Track
from monitor.records import Event, Mark

Answer = Literal["stop", "leave"]

_FAR = 1 << 62
_NOTICE_SECONDS = 4.0


class Host(Protocol):
    """What the controls need of the application."""

    shown: Plan
    errands: Errands

    def scroll_panes(self, pages: int) -> None: ...

    def switch_theme(self) -> None: ...

    def finish(self, answer: Answer) -> None: ...


class Controls:
    def __init__(self, scene: Scene, host: Host) -> None:
        self.scene = scene
        self.playhead = scene.playhead
        self.host = host
        self.errands = host.errands

    def say(self, message: str) -> None:
        self.scene.notice, self.scene.notice_until = message, time.monotonic() + _NOTICE_SECONDS

    # Time

    def go(self, cycle: int) -> None:
        """Move the cursor, loading that part of a recording first if it is not held."""
        if (track := self.scene.track) is None:
            return
        if self.scene.feed.holds(track, cycle):
            self.errands.cancel("seek")
            self.playhead.land(cycle)
        else:
            self.errands.start("seek", self.scene.feed.go(track, cycle))

    def inspect(self, cycle: int) -> None:
        """Pause at `cycle`. On an event or a transition, select the head that moved most."""
        scene = self.scene
        self.playhead.pause()
        self.go(cycle)
        if event := scene.track and scene.track.journal.diagnosis_at(cycle):
            scene.set_focus(event)
        elif transition := scene.transition:
            scene.set_focus(None)
            if transition.heads and scene.view == "main":
                scene.head = transition.heads[0].layer, transition.heads[0].head

    def pause(self) -> None:
        playhead = self.playhead
        if not playhead.live and playhead.at_end and self.scene.feed.finished:
            playhead.paused = False
            self.to_start()
        elif playhead.paused:
            playhead.paused = False
        else:
            playhead.pause()

    def step(self, rows: int) -> None:
        self.playhead.pause()
        self.go(self.playhead.neighbour(rows))

    def leap(self, direction: int) -> None:
        left, right = self.scene.span()
        scale, cycle = self.scene.scale(self.scene.track), self.playhead.cycle
        target = scale.cycle_at(scale.position(cycle) + direction * (right - left) / 10)
        self.playhead.pause()
        self.go(cycle + direction if target == cycle else target)

    def scale_speed(self, factor: float) -> None:
        if self.playhead.following and factor > 1:
            self.say("Already at the newest reading. Step back to play faster than live.")
        else:
            self.playhead.scale_speed(factor)

    def to_start(self) -> None:
        if self.playhead.following:
            self.playhead.pause()
        self.go(0)

    def to_end(self) -> None:
        self.scene.set_focus(None)
        if self.playhead.live:
            self.playhead.follow()
        else:
            self.go(_FAR)

    def to_finding(self, direction: int) -> None:
        if (track := self.scene.track) is None:
            return
        findings = track.journal.findings
        if self.playhead.following and direction > 0:
            # Nothing lies ahead of a live run, and whoever has seen a warning means that.
            events = [entry for entry in findings if isinstance(entry.record, Event)]
            entry = next(reversed(events or findings), None)
        else:
            entry = beside(findings, self._origin(), direction)
        if entry:
            self.inspect(entry.cycle)
        elif self.playhead.live:
            self._say_none("event or transition", direction)
        else:
            self.errands.start("seek", self._search(track, direction))

    async def _search(self, track: Track, direction: int) -> None:
        if entry := await self.scene.feed.find(track, self._origin(), direction):
            self.inspect(entry.cycle)
        else:
            self._say_none("event or transition", direction)

    def _origin(self) -> int:
        """The cursor's cycle or, on an event past the last reading, the event's."""
        event = self.scene.event
        return event.cycle if event else self.playhead.cycle

    def to_entry(self, direction: int) -> None:
        track = self.scene.track
        if track and (entry := beside(track.journal.entries, self._origin(), direction)):
            self.inspect(entry.cycle)
        else:
            self._say_none("log entry", direction)

    def _say_none(self, what: str, direction: int) -> None:
        self.say(f"No {'later' if direction > 0 else 'earlier'} {what}.")

    def mark(self) -> None:
        if (track := self.scene.track) is None or (row := self.playhead.row) is None:
            return
        cycle, seconds = int(track.timeline["cycle"][row]), float(track.timeline["time"][row])
        request, _ = track.request_at(cycle)
        mark = Mark(**track.key._asdict(), cycle=cycle, time=seconds, request=request)
        self.scene.store.add_own(mark)
        source = self.scene.source
        fleeting = source.live and not source.recording
        kept = " Nothing is recording, so it lasts until you quit." * fleeting
        self.say(f"Marked cycle {cycle:,}.{kept}")
        self.errands.see_through(self.scene.feed.call(source.mark, mark))

    def record(self) -> None:
        self.errands.see_through(self._switch_recording())

    async def _switch_recording(self) -> None:
        source = self.scene.source

        def switch() -> str:
            old = source.recording
            source.record(old is None)
            new = source.recording
            return f"Saved {old.path}" if old else f"Recording to {new.path}" if new else ""

        self.say(await self.scene.feed.call(switch))

    # Charts, heads and panes

    def zoom(self, factor: float) -> None:
        self.scene.zoom_by(min(factor, _FAR))

    def switch_axis(self) -> None:
        if self.scene.has_steps:
            self.scene.prefers_steps, self.scene.zoom = not self.scene.prefers_steps, None
        else:
            self.say("The charts go by cycle, since a stream on them has no steps to go by.")

    def switch_scale(self) -> None:
        self.scene.full_scale = not self.scene.full_scale

    def next_series(self, direction: int) -> None:
        if "series" in self.host.shown:
            self.scene.line += direction
        else:
            self.scene.panes["series"] = True

    def move_head(self, move: tuple[int, int]) -> None:
        scene = self.scene
        if detail := scene.inspector.detail:
            layer, head = scene.selected_head(detail)
            scene.head = layer + move[0], head + move[1]
            scene.head = scene.selected_head(detail)

    def open_head(self) -> None:
        self.move_head((0, 0))  # The choice stays put from here on, whichever head leads.
        self.scene.view = "head"

    def next_mode(self, direction: int) -> None:
        modes = self.scene.offered_modes()
        self.scene.chosen_mode = modes[(modes.index(self.scene.mode) + direction) % len(modes)]

    def move_query(self, tokens: int) -> None:
        self.scene.query += tokens

    def toggle(self, name: str) -> None:
        self.scene.panes.pop(name, None)  # The pane asked for last has first claim on the room.
        self.scene.panes[name] = name not in self.host.shown

    def enlarge(self) -> None:
        self.scene.enlarged = not self.scene.enlarged

    def scroll(self, pages: int) -> None:
        self.host.scroll_panes(pages)

    def switch_theme(self) -> None:
        self.host.switch_theme()

    # Runs and streams

    def open_track(self, track: Track) -> None:
        scene, old = self.scene, self.scene.track
        was = scene.scale(old)
        position = was.position(self.playhead.cycle)
        cycle = self.playhead.select(track)
        # Another run shares no clock with this one, but it may share its steps.
        elsewhere = old and old.key.producer != track.key.producer
        if elsewhere and BY_CYCLE not in (was, scene.scale(track)):
            cycle = track.steps.cycle_at(position)
        if not self.playhead.following:
            self.go(cycle)

    def next_track(self, direction: int) -> None:
        tracks = self.scene.listed()
        if len(tracks) < 2 or self.scene.track is None:
            self.say("There is no other run or stream.")
        else:
            self.open_track(tracks[(tracks.index(self.scene.track) + direction) % len(tracks)])

    def overlay(self) -> None:
        self.scene.overlay = not self.scene.overlay and len(self.scene.store.tracks) > 1
        if len(self.scene.store.tracks) < 2:
            self.say("There is no other run or stream.")

    def overview(self) -> None:
        self.scene.view, self.scene.highlighted = "overview", self.scene.track

    def move_row(self, rows: int) -> None:
        scene, tracks = self.scene, self.scene.listed()
        if tracks:
            index = tracks.index(scene.highlighted) if scene.highlighted in tracks else 0
            scene.highlighted = tracks[min(max(index + rows, 0), len(tracks) - 1)]

    def open_row(self) -> None:
        self.move_row(0)
        if self.scene.highlighted:
            self.open_track(self.scene.highlighted)
        self.scene.view = "main"

    def pin(self) -> None:
        scene, track = self.scene, self.scene.highlighted
        if track in scene.pinned:
            scene.pinned.remove(track)
        elif track:
            scene.pinned = [*scene.pinned, track][-MOST_OVERLAID:]
        scene.overlay = bool(scene.pinned)

    def sort(self) -> None:
        self.scene.by_phi = not self.scene.by_phi

    # Dialogs

    def back(self) -> None:
        self.scene.view = "main"

    def help(self) -> None:
        self.scene.dialog = "help"

    def close_dialog(self) -> None:
        self.scene.dialog = None

    def quit(self) -> None:
        # The demo is tethered: it has no use without this screen, so there is nothing to ask.
        if self.scene.program_runs and not getattr(self.scene.program, "tethered", False):
            self.scene.dialog = "quit"
        else:
            self.answer("stop")

    def answer(self, answer: Answer) -> None:
        self.host.finish(answer)
