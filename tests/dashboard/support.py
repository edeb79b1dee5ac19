"""A source that plays given records, and a way to drive the dashboard and read its screen."""

import asyncio
import time
from contextlib import asynccontextmanager

import numpy as np
from textual.events import Key

from monitor.config import Settings
from monitor.dashboard.app import Dashboard
from monitor.dashboard.state.scene import Scene
from monitor.records import (
    BindingToken,
    Block,
    Detail,
    HeadMove,
    Reading,
    Transition,
)
from monitor.signals import SIGNALS
from monitor.source import Source
from tests.support import make_reading

WORDS = (" a", " quick", " brown", " fox", " jumps", " over", " the", " lazy", " dog", " again")
WINDOW = 16


class Scripted(Source):
    """Live, it gives what has been `put`. As a recording, it can seek among `records`."""

    def __init__(self, records=(), *, live=True, heads=(4, 4), words=WORDS, detailed=True):
        super().__init__(Settings())
        self.records, self.live, self.heads, self.words = list(records), live, heads, words
        self.detailed = detailed
        self.position = 0
        self.asked, self.seeks, self.marks = [], [], []

    @property
    def finished(self):
        return not self.live and self.position >= len(self.records)

    def put(self, *records):
        self.records += records

    def poll(self, timeout=0.0):
        batch = self.records[self.position : self.position + 200]
        self.position += len(batch)
        return batch

    def _cycles(self, key):
        return [one.cycle for one in self.records if isinstance(one, Reading) and one.key == key]

    def extent(self, key):
        return None if self.live else (self._cycles(key)[0], self._cycles(key)[-1])

    def seek(self, key, cycle):
        self.seeks.append(cycle)
        self.position = next(
            index for index, one in enumerate(self.records) if one.key == key and one.cycle >= cycle
        )

    def mark(self, mark):
        self.marks.append(mark)

    def details(self, key, first, last, request=None):
        self.asked.append((first, last))
        return {cycle: self.detail(cycle) for cycle in range(first, last + 1) if self.detailed}

    def tokens(self, cycle):
        return tuple(self.words[(cycle + index) % len(self.words)] for index in range(WINDOW))

    def detail(self, cycle):
        """Head i has Φ (i + 1) / (heads + 1), less a thousandth a cycle. Token 3 binds most."""
        count = sum(self.heads)
        phi = (np.arange(1, count + 1) / (count + 1) - cycle % 100 / 1000).clip(0).astype("f4")
        return Detail(
            layers=tuple(f"block.{layer}" for layer in range(len(self.heads))),
            heads=self.heads,
            per_head={name: phi / (1 + place) for place, name in enumerate(SIGNALS)}
            | {"nats": np.ones(count, "f4")},
            per_layer=np.full(len(self.heads), 0.5, "f4"),
            start=cycle,
            side=np.arange(WINDOW) >= WINDOW // 2,
            binding=(np.arange(WINDOW) == 3).astype("f4"),
            tokens=self.tokens(cycle),
        )

    def maps(self, key, cycle, request=None):
        """Every head reads the token before."""
        rows = np.broadcast_to(np.eye(WINDOW, k=-1, dtype="f2"), (sum(self.heads), WINDOW, WINDOW))
        return Block(rows=rows, sink=rows[:, :, 0], end=cycle + WINDOW, tokens=self.tokens(cycle))


class Printing:
    """A launched program."""

    def __init__(self, text="", returncode=None):
        self.text, self.returncode = text, returncode

    def read(self):
        text, self.text = self.text, ""
        return text


def story(values, start=0, **fields):
    """A reading for each value of Φ, with a transition wherever the level changes."""
    records, last = [], None
    for cycle, phi in enumerate(map(float, values), start):
        rate = {"dphi_dt": 10 * (phi - last.phi)} if last else {"dphi_dt": None}
        reading = make_reading(cycle, phi, **{"tokens": WINDOW} | rate | fields)
        records.append(reading)
        if last and last.level != reading.level:
            records.append(
                Transition(
                    **reading.stamp(),
                    before=last.level,
                    after=reading.level,
                    phi_ema=phi,
                    heads=(HeadMove(0, 2, 0.61, 0.33), HeadMove(1, 0, 0.12, -0.25)),
                    tokens=(BindingToken(cycle + 5, WORDS[(cycle + 5) % len(WORDS)], 0.9),),
                )
            )
        last = reading
    return records


RISE = [0.2] * 30 + [0.4] * 30 + [0.6] * 30 + [0.8] * 10


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app, self.scene = pilot, pilot.app, pilot.app.scene

    @property
    def cycle(self):
        return self.scene.playhead.cycle

    def strips(self):
        return self.app.screen._compositor.render_strips()

    def text(self, pane=None):
        """The whole screen, or one pane of it."""
        region = self.app.query_one(f"#{pane}").region if pane else self.app.screen.region
        strips = self.strips()[region.y : region.bottom]
        return "\n".join(strip.crop(region.x, region.right).text.rstrip() for strip in strips)

    def style_of(self, text, pane):
        """The style of the first span in a pane that says just `text`."""
        widget = self.app.query_one(f"#{pane}")
        strips = widget.render_lines(widget.size.region)
        return next(one.style for strip in strips for one in strip if one.text.strip() == text)

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"timed out at\n{self.text()}"
            assert self.app.failure is None, repr(self.app.failure)
            await asyncio.sleep(0.01)

    async def see(self, text, pane=None):
        await self.until(lambda: text in self.text(pane))

    async def settle(self):
        """Wait until the source has been read, and the screen laid out and drawn."""
        last = None
        while last != (last := (self.text(), self.scene.store.version)) or self.app.errands:
            self.app.tick()
            await self.until(lambda: not self.app.errands)
            await self.pilot.pause(0)
            await self.pilot.pause(0)

    def send(self, key):
        """Pilot's own `press` sleeps until the process is idle, which a busy machine drags out."""
        self.app.post_message(Key(key, None))

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.settle()


@asynccontextmanager
async def watching(
    source, size=(120, 36), *, program=None, capacity=1 << 20, paused=False, speed=1.0, **options
):
    scene = Scene(source, program, speed=speed, capacity=capacity)
    if paused:
        scene.playhead.pause()
    app = Dashboard(scene, **options)
    async with app.run_test(size=size) as pilot:
        driver = Driver(pilot)
        await driver.settle()
        yield driver
    if app.failure:
        raise app.failure
