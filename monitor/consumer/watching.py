"""`monitor.watch()`: a live run's records, in any process."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from monitor.config import load_settings
from monitor.consumer.live import LiveSource
from monitor.records import Record, Status
from monitor.scalars import ScalarJoiner
from monitor.transport.zmq.receiver import Receiver

_PAUSE_SECONDS = 0.5


def watch(name: str, *, detail: bool = False, **settings: Any) -> Iterator[Record]:
    """Measure a live run in this process, and yield its records until it ends.

    It joins the run, or starts waiting for it, when the first record is asked for. A reading comes
    with the numbers that were logged on its cycle, and so once the next has begun or after a pause.

    Args:
        name: The run's name, as `phi-monitor ls` gives it, or an endpoint.
        detail: Keep each reading's values by head and by token.
        settings: Those of `config.yaml`, such as `method` and `device`.
    """
    source, joiner = LiveSource(load_settings(overrides=settings), detail=detail), ScalarJoiner()
    loop = source.loop
    with closing(source):
        receiver = Receiver(source.settings, [name])
        source.start(receiver, lambda: not loop.runs and bool(loop.ended or loop.refused))
        while not source.finished:
            records = [one for one in source.poll(_PAUSE_SECONDS) if not isinstance(one, Status)]
            for record in records:
                yield from joiner.add(record)
            if not records:
                yield from joiner.release()
        yield from joiner.release()
