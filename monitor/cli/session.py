"""Wires a consumer to its outputs, and any source to the dashboard or to JSON lines."""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Literal

from monitor.cli.lines import LinePrinter, tell_event
from monitor.cli.options import Options
from monitor.cli.stdout import discard_stdout
from monitor.errors import ConfigError
from monitor.outputs.registry import open_outputs
from monitor.records import Event, Record
from monitor.source import Output, Program, Source

if TYPE_CHECKING:
    from monitor.consumer.live import LiveSource
    from monitor.consumer.loop import Loop
    from monitor.dashboard.state.differences import Differences

# How long the workers of a program that has exited get to say that they have ended too.
_GRACE_SECONDS = 2.0
# A scheduler and a job script's trap each send SIGTERM. The second must not cut the files short.
_ECHO_SECONDS = 5.0


def open_live(
    options: Options,
    *,
    program: Program | None = None,
    targets: Sequence[str] = (),
    seen: Collection[str] = (),
    follow: bool = False,
    outputs: Sequence[Callable[[Callable[[Record], None]], Output]] = (),
) -> "LiveSource":
    """Start measuring `targets`, or the runs of a launched `program`, or else every local run.

    The source finishes when they have ended, unless it is to `follow` them across restarts.
    A name that was `seen` live and has gone since is not waited for. Each of `outputs` makes
    one more output, given the function that posts a record.
    """
    # Imported here, since `replay` shares this module and must not load torch.
    import torch

    from monitor.consumer.live import LiveSource
    from monitor.replay.calibrate import calibrate, normals
    from monitor.transport.zmq.receiver import Receiver

    settings, calibration = options.settings, None
    if options.calibrate:
        settings = calibrate(options.calibrate, settings)
        calibration = normals(options.calibrate, settings)
    torch.set_num_threads(settings.threads)
    source = LiveSource(settings, detail=options.detail, calibration=calibration)
    try:
        _equip(source.loop, options)
        source.loop.outputs += [make(source.loop.post) for make in outputs]
        receiver = Receiver(settings, targets, launcher=os.getpid() if program else None)
    except BaseException:
        source.close()
        raise
    if program:
        source.start(receiver, _after_exit(program, source.loop))
    else:
        source.start(
            receiver, (lambda: False) if follow else _all_ended(source.loop, targets, seen)
        )
    return source


def present(
    source: Source,
    options: Options,
    *,
    program: Program | None = None,
    speed: float = 1.0,
    loop: bool = False,
    compare: "Callable[[], Differences] | None" = None,
) -> Literal["stop", "leave"]:
    """Show a source and then close it. Returns what is to become of a `program` that still runs."""
    # Whoever launched a program passes signals on to it, and the source ends when it does.
    with nullcontext() if program else stopping_on_signals():
        if options.as_json:
            _print(source)
            return "leave"
        from monitor.dashboard import run_dashboard

        theme, plain = options.settings.theme, options.settings.ascii
        with closing(source):
            choice = run_dashboard(
                source,
                theme=theme,
                ascii=plain,
                program=program,
                speed=speed,
                loop=loop,
                compare=compare,
            )
        for record in source.poll() if source.live else ():
            if isinstance(record, Event):
                tell_event(record)
        return choice
    return "stop"


def _print(source: Source) -> None:
    printer = LinePrinter(source)
    try:
        with closing(source), suppress(KeyboardInterrupt):
            printer.follow()
        printer.finish()
    except BrokenPipeError:
        discard_stdout()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """SIGTERM and a hang-up stop the monitor as Ctrl-C does: cleanly, with its files finished."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    deaf_until = 0.0

    def stop(number: int, frame: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _ECHO_SECONDS
            raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, stop)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _equip(loop: "Loop", options: Options) -> None:
    """Add the recorder and the outputs that were asked for, loading no others."""
    from monitor.consumer.dynamics import SlowMeasures
    from monitor.consumer.recent import Recent
    from monitor.recording.write.recorder import Recorder

    settings = loop.engine.settings
    if options.record:
        loop.engine.recorder = Recorder(
            options.record,
            settings,
            force=options.force,
            resume=options.resume,
            readings_only=options.record_readings_only,
            split_bytes=None if options.split is None else int(options.split * 1e6),
            max_bytes=options.max_size,
            emit=loop.post,
        )
        loop.resumption = loop.engine.recorder.resumption
    elif options.record_readings_only or options.split or options.force:
        raise ConfigError("--record-readings-only, --split and --force need --record FILE")
    elif options.max_size is not None or options.resume:
        raise ConfigError("--max-size and --resume need --record FILE")
    if not options.as_json:
        loop.recent = Recent(settings.window)
    loop.outputs.append(SlowMeasures(loop.post))
    loop.outputs.extend(open_outputs(settings, loop.post))


def _all_ended(loop: "Loop", targets: Sequence[str], seen: Collection[str]) -> Callable[[], bool]:
    from monitor.transport.zmq.discovery import live_runs
    from monitor.transport.zmq.endpoints import is_endpoint

    loop.awaited = {target for target in targets if not is_endpoint(target)}

    def over() -> bool:
        if loop.runs:
            return False
        # A short run can end while torch loads, and its last word is then never heard.
        gone = set(seen) - {run.name for run in live_runs(loop.engine.settings)} if seen else set()
        heard = loop.ended or (bool(targets) and gone >= set(targets))
        return loop.refused or (heard and loop.awaited <= gone)

    return over


def _after_exit(program: Program, loop: "Loop") -> Callable[[], bool]:
    exited: float | None = None

    def over() -> bool:
        nonlocal exited
        if program.returncode is None:
            return False
        exited = exited or time.monotonic()
        return not loop.runs or time.monotonic() - exited > _GRACE_SECONDS

    return over
