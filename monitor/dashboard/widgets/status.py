"""The producer's state and the pipeline's health, with the main keys or a passing message."""

from msgspec.structs import replace

from monitor.dashboard.drawing.look import Line, width_of
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.drawing.text import size
from monitor.dashboard.keys import hints
from monitor.dashboard.widgets.pane import Pane
from monitor.records import Reading, Status

STATE_INKS = {"waiting": Ink.MUTED, "live": Ink.ACCENT, "stalled": Ink.WARNING, "ended": Ink.MUTED}


class StatusLine(Pane):
    def signature(self) -> object:
        scene, source = self.scene, self.scene.source
        exit_status = scene.program and scene.program.returncode
        health = self._status(), scene.store.statuses.get(""), source.recording, source.progress
        shown = scene.view, scene.track, self._losses(), self._request(), scene.comparing
        return health, exit_status, scene.notice, shown

    def _status(self) -> Status:
        """That of the run on screen or, with none, of the source or of the last run heard."""
        scene, statuses = self.scene, self.scene.store.statuses
        if scene.view == "overview" and "" in statuses:
            return statuses[""]
        run = scene.track.key.run if scene.track else next(reversed(statuses), "")
        status = statuses.get(run) or Status(run=run, state="live" if scene.track else "waiting")
        return replace(status, state="ended") if scene.feed.finished else status

    def _losses(self) -> tuple[int, int, int, int]:
        """Cycles dropped, skipped, invalid and empty. A recording has them in its readings only."""
        status, newest = self._status(), self.scene.track and self.scene.track.newest
        counts: list[Status | Reading] = [status, newest] if newest else [status]
        return (
            max(one.dropped for one in counts),
            max(one.skipped for one in counts),
            max(one.invalid for one in counts),
            max(one.empty for one in counts),
        )

    def _request(self) -> str | None:
        """The request under the cursor, where others have run beside it unseen."""
        track = self.scene.track
        if track is None or not track.follower.crowded or self.scene.view == "overview":
            return None
        event = self.scene.event
        return event.request if event else track.request_at(self.scene.playhead.cycle)[0]

    def draw(self, width: int, height: int) -> list[Line]:
        look, scene, on = self.look, self.scene, Ink.PANEL
        notice = [look.span(f" {scene.notice}", Ink.WARNING, bold=True)]
        if height == 1:
            hint = [look.span(" ? ", Ink.ACCENT, on), look.span("help ", Ink.MUTED, on)]
            health = self._health(width - width_of(hint))
            return [notice if scene.notice else look.apart(health, hint, width, on)]
        keys = [
            [look.span(name, Ink.ACCENT), look.span(f" {hint}", Ink.MUTED)]
            for name, hint in hints(scene.view if scene.track or scene.view == "overview" else None)
        ]
        below = notice if scene.notice else [look.gap(1), *look.joined(keys, width - 1)]
        return [look.fit(self._health(width), width, on), below]

    def _health(self, width: int) -> Line:
        """The most urgent first, since a narrow screen shows only the first few."""
        look, status = self.look, self._status()
        facts = self._urgent(status) + [(fact, Ink.MUTED) for fact in self._routine(status)]
        spans = [look.span(text, ink, Ink.PANEL) for text, ink in facts]
        parts = [[look.cell(span, min(span.cell_length, width * 2 // 3))] for span in spans]
        state = look.badge(status.state.upper(), STATE_INKS[status.state])
        badge = state if self.scene.source.live else look.badge("REPLAY", Ink.MUTED)
        return look.joined([[badge], *parts], width, on=Ink.PANEL)

    def _urgent(self, status: Status) -> list[tuple[str, int]]:
        scene, source = self.scene, self.scene.source
        facts: list[tuple[str, int]] = []
        if scene.program and (code := scene.program.returncode) is not None:
            facts.append((f"exit status {code}", Ink.ERROR if code else Ink.MUTED))
        if recording := source.recording:
            facts.append((f"● REC {size(recording.size)} +{size(recording.growth)}/s", Ink.ERROR))
        if source.progress is not None and source.progress < 1:
            facts.append((f"{source.progress:.0%} read", Ink.TEXT))
        if scene.comparing:
            facts.append(("comparing the runs", Ink.TEXT))
        if scene.track:  # Until then the waiting view has the notes.
            notes = [one.note for one in (scene.store.statuses.get(""), status) if one]
            facts += [(note, Ink.WARNING) for note in dict.fromkeys(notes) if note]
        if request := self._request():
            facts.append((f"one request of several: {request}", Ink.TEXT))
        losses = zip(self._losses(), ("dropped", "skipped", "invalid", "empty"), strict=True)
        return facts + [(f"{count:,} {name}", Ink.WARNING) for count, name in losses if count]

    def _routine(self, status: Status) -> list[str]:
        recording = self.scene.source.recording
        facts = [
            status.rate is not None and f"{status.rate:,.{status.rate < 100:d}f}/s",
            status.latency is not None and f"lag {1000 * status.latency:,.0f} ms",
            self.scene.track and not self._losses()[0] and "0 dropped",
            status.device,
            status.overhead is not None and f"overhead {status.overhead:.1%}",
            status.share is not None and f"{status.share:.0%} of cycles",
            self.scene.source.settings.method,
            recording and recording.path.name,
        ]
        return [fact for fact in facts if isinstance(fact, str)]
