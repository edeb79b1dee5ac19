"""Compares the runs of `replay A B`, for the dashboard's difference heatmap."""

from contextlib import ExitStack
from pathlib import Path

from monitor.dashboard.state.differences import Differences, HeadDifferences
from monitor.diff import wording
from monitor.diff.alignment import pair_streams
from monitor.diff.comparison import Comparison, compare
from monitor.diff.series import read_series
from monitor.errors import MonitorError
from monitor.recording import Recording
from monitor.recording.read.selection import Selection
from monitor.records import Event, StreamKey, notice


def compare_with_first(paths: list[Path]) -> Differences:
    """Each later recording against the first, and the first against the second."""
    found = Differences({}, [])
    # Opened anew, since the dashboard reads its own `Recording` on another thread.
    recording = Recording(paths, tell=lambda problem: None)
    with ExitStack() as stack:
        try:
            streams = stack.enter_context(read_series(Selection(recording)))
        except MonitorError as error:
            return Differences({}, [_refusal(error, "")])
        first, *others = ([s for s in streams if s.key in run.extents] for run in recording.runs)
        for other in filter(None, others):
            try:
                for pair in pair_streams(first, other):
                    _add(found, compare(*pair))
            except MonitorError as error:
                found.verdicts.extend(
                    _refusal(error, each[0].key.run) for each in (first, other) if each
                )
    return found


def _add(found: Differences, comparison: Comparison) -> None:
    ours, theirs = comparison.keys
    for key, other, sign in (ours, theirs, -1), (theirs, ours, 1):
        if key not in found.streams:
            change = sign * comparison.change
            found.streams[key] = HeadDifferences(change, comparison.beyond, comparison.signals)
            found.verdicts.append(_verdict(comparison, key, other))


def _verdict(comparison: Comparison, key: StreamKey, other: StreamKey) -> Event:
    cycle = comparison.parting_cycles[comparison.keys.index(key)]
    message = f"Against {other.run}: {wording.verdict(comparison)} {wording.extent(comparison)}"
    return Event(
        **key._asdict(), cycle=cycle, time=0.0, kind="difference", message=message, severity="info"
    )


def _refusal(error: MonitorError, run: str) -> Event:
    return notice("not_compared", f"There is no difference heatmap: {error}", "info", run)
