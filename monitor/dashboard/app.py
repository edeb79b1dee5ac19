"""The application: builds the screen, and keeps the source, the scene and the panes in step."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal, Vertical
from textual.theme import Theme
from textual.widget import Widget

from monitor.dashboard import layout
from monitor.dashboard.controls import Answer, Controls
from monitor.dashboard.drawing.look import Look
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.driver import HangUpDriver
from monitor.dashboard.errands import Errands
from monitor.dashboard.keys import dispatch
from monitor.dashboard.state.inspector import wish_for
from monitor.dashboard.state.scene import Scene
from monitor.dashboard.widgets.attention import AttentionMap
from monitor.dashboard.widgets.axis import Axis
from monitor.dashboard.widgets.estimates import EstimatesPane
from monitor.dashboard.widgets.head_history import HeadChart
from monitor.dashboard.widgets.header import Header
from monitor.dashboard.widgets.heatmap import Heatmap
from monitor.dashboard.widgets.help import Help
from monitor.dashboard.widgets.log import Log
from monitor.dashboard.widgets.output import OutputPane
from monitor.dashboard.widgets.overview import Overview
from monitor.dashboard.widgets.pane import Pane
from monitor.dashboard.widgets.phi_chart import PhiChart
from monitor.dashboard.widgets.quit import QuitQuestion
from monitor.dashboard.widgets.rate_chart import RateChart
from monitor.dashboard.widgets.scrolling import ScrollingPane
from monitor.dashboard.widgets.series_chart import SeriesChart
from monitor.dashboard.widgets.status import StatusLine
from monitor.dashboard.widgets.tokens import TokenStrip
from monitor.dashboard.widgets.waiting import Waiting
from monitor.errors import MonitorError

TICK = 0.1
"""Seconds between looks at the source. All that came meanwhile makes one redraw."""


class Dashboard(App[Answer], inherit_bindings=False):
    CSS_PATH = "dashboard.tcss"
    TITLE = "phi-monitor"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (layout.MEDIUM, "-medium"), (layout.WIDE, "-wide")]  # noqa: RUF012

    def __init__(
        self, scene: Scene, *, theme: str = "dark", ascii: bool = False, loop: bool = False
    ) -> None:
        colour = not os.environ.get("NO_COLOR")
        super().__init__(driver_class=HangUpDriver, ansi_color=not colour)
        self.scene = scene
        self.errands = Errands(self._errand_done)
        self.controls = Controls(scene, self)
        self.looping = loop
        self.failure: Exception | None = None
        """What ended the dashboard, to be raised once the terminal has been restored."""
        self.shown: layout.Plan = {}
        self.panes: list[Pane] = []
        self._regions: dict[str, Widget] = {}
        self._ticked = time.monotonic()
        self._wear(Look(theme, ascii=ascii, colour=colour))

    def _wear(self, look: Look) -> None:
        self.look = look
        paper, text = look.colours[Ink.PAPER], look.colours[Ink.TEXT]
        self.register_theme(Theme(look.theme, text, foreground=text, background=paper))
        self.theme = look.theme if look.colour else "ansi-dark"
        for pane in self.panes:
            pane.look = look

    def compose(self) -> ComposeResult:
        scene, look = self.scene, self.look
        yield Header(scene, look, "header")
        yield Waiting(scene, look, "waiting")
        yield Overview(scene, look, "overview")
        yield Help(scene, look, "help")
        with Horizontal(id="upper"):
            with Vertical(id="charts"):
                yield PhiChart(scene, look, "phi")
                yield RateChart(scene, look, "rate")
                for place, name in enumerate(layout.SERIES):
                    yield SeriesChart(scene, look, name, place)
                yield Axis(scene, look, "axis")
                with Horizontal(id="maps"):
                    yield AttentionMap(scene, look, "before")
                    yield AttentionMap(scene, look, "map")
            with Vertical(id="side"):
                yield Heatmap(scene, look, "heads")
                yield AttentionMap(scene, look, "attention")
                yield HeadChart(scene, look, "history")
        yield TokenStrip(scene, look, "tokens")
        with Horizontal(id="lower"):
            yield Log(scene, look, "log")
            yield EstimatesPane(scene, look, "estimates")
            yield OutputPane(scene, look, "output")
        yield QuitQuestion(scene, look, "quit")
        yield StatusLine(scene, look, "status")

    def on_mount(self) -> None:
        self._regions = {widget.id: widget for widget in self.screen.query("*") if widget.id}
        self.panes = [widget for widget in self._regions.values() if isinstance(widget, Pane)]
        self.set_interval(TICK, self.tick)
        self.tick()

    async def on_unmount(self) -> None:
        await self.errands.close()
        self.scene.feed.close()

    async def on_event(self, event: events.Event) -> None:
        # Keys go straight to the key table: nothing here takes the focus.
        if not isinstance(event, events.Key):
            await super().on_event(event)
            return
        with self._guard():
            self.scene.notice, self.scene.greeted = "", True
            dispatch(event.key, self.scene, self.controls)
            self.update()

    def on_pane_changed(self, message: Pane.Changed) -> None:
        with self._guard():
            self.scene.greeted |= not message.resized
            if message.cycle is not None:
                self.controls.inspect(message.cycle)
            self.update()

    def tick(self) -> None:
        scene, now = self.scene, time.monotonic()
        with self._guard():
            if scene.program:
                scene.transcript.write(scene.program.read())
            if scene.dialog == "quit" and not scene.program_runs:
                self.finish("stop")
            scene.take_differences()
            if scene.source.live:
                scene.feed.drain()
            if "seek" in self.errands:
                self.errands.cancel("read")
            else:
                if not scene.source.live and scene.feed.hungry and "read" not in self.errands:
                    self.errands.start("read", scene.feed.read_ahead())
                self._play(now - self._ticked)
            self._ticked = now
            if now > scene.notice_until:
                scene.notice = ""
            self.update(patient=True)

    def _play(self, seconds: float) -> None:
        scene, playhead = self.scene, self.scene.playhead
        if self.looping and playhead.at_end and scene.feed.finished and not playhead.paused:
            self.controls.to_start()
        else:
            playhead.advance(seconds)

    def update(self, *, patient: bool = False) -> None:
        """Make the screen show the scene.

        If `patient`, details just asked for get until the next tick to come, so that all panes
        move to a new cycle in one redraw.
        """
        scene = self.scene
        scene.greet(time.monotonic())
        scene.seeking = "seek" in self.errands
        if scene.track:
            scene.inspector.turn_to(scene.track.key)
        self._arrange()
        if "inspect" not in self.errands:
            wish = wish_for(
                scene.playhead, set(self.shown), scene.focus, named=bool(scene.inspector.layers)
            )
            if wish and wish != scene.inspector.granted:
                self.errands.start("inspect", scene.inspector.fetch(wish))
                if patient:
                    return
        for pane in self.panes:
            if pane.id in self.shown:
                pane.redraw()

    def _arrange(self) -> None:
        plan = layout.arrange(self.scene, *self.size)
        if plan == self.shown:
            return
        self.shown = plan
        for name, widget in self._regions.items():
            widget.display = name in plan
            widget.styles.height = plan.get(name)
        for row in "upper", "lower":
            abreast = [child for child in self._regions[row].children if child.display]
            for child in abreast:
                child.set_class(child is abreast[0], "-first")

    def _errand_done(self, name: str, error: BaseException | None) -> None:
        """A file that cannot be read or written is a notice, unless it is the readings' own."""
        with self._guard():
            if isinstance(error, MonitorError) and name != "read":
                self.controls.say(str(error))
            elif error:
                raise error
            if self.is_running:
                self.update()

    def scroll_panes(self, pages: int) -> None:
        for pane in self.panes:
            if isinstance(pane, ScrollingPane) and pane.id in self.shown:
                pane.move(pages * max(1, pane.size.height - 2))

    def switch_theme(self) -> None:
        look = self.look
        other = "light" if look.theme == "dark" else "dark"
        self._wear(Look(other, ascii=look.ascii, colour=look.colour))

    def finish(self, answer: Answer) -> None:
        self.exit(answer)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        # Textual would print a traceback with every local, and those include the settings.
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error
            self.exit()
