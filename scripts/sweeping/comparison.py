"""Weighs all that a monitor received from one run against the truth."""

import re
from fnmatch import fnmatchcase

from monitor.records import Event, Frame
from scripts.sweeping.oracle import Map
from scripts.sweeping.verdicts import Finding, Verdict
from scripts.sweeping.windows import Truth, mismatch

_RAW = re.compile(r"\b[A-Z]\w*(Error|Exception)\b|Traceback|StopIteration")
_PATH = re.compile(r"`([^`]+)`|([\w*]+(?:\.[\w*]+)+)")


def compare(frames: list[Frame], events: list[Event], truth: Truth) -> Finding:
    verdict, detail = _decide(frames, events, truth)
    return Finding(verdict, detail, tuple(f"{event.kind}: {event.message}" for event in events))


def _decide(frames: list[Frame], events: list[Event], truth: Truth) -> tuple[Verdict, str]:
    if any(event.kind == "capture_off" or _RAW.search(event.message) for event in events):
        return Verdict.RAW_EXCEPTION, ""
    ends: dict[int, set[int]] = {}
    for frame in frames:
        if fault := _match(frame, truth, ends):
            return Verdict.WRONG, f"{frame.stream}, {fault}"
    if not truth.maps:
        return Verdict.NO_ATTENTION, ""
    if not frames:
        said = any(event.kind in ("no_attention", "left_out") for event in events)
        return (Verdict.REFUSED, "") if said else (Verdict.SILENTLY_PARTIAL, "nothing was sent")
    missing = [
        found.path
        for index, found in enumerate(truth.maps)
        if len(ends.get(index, ())) < 1 + truth.steps * truth.is_written(found)
        and not found.is_optional
    ]
    if unsaid := [path for path in missing if not _is_said(path, events)]:
        return Verdict.SILENTLY_PARTIAL, f"not shown, or not at every step: {_list(unsaid)}"
    if missing:
        return Verdict.PARTLY_SHOWN, f"left out: {_list(missing)}"
    return Verdict.RIGHT, ""


def _match(frame: Frame, truth: Truth, ends: dict[int, set[int]]) -> str | None:
    """Notes in `ends` the window that `frame` gives of each map, or returns its first fault."""
    if len(frame.blocks) != 1 or len(frame.blocks[0].rows) != sum(frame.heads):
        return "the blocks are not one sequence of the frame's heads"
    end, matched = frame.blocks[0].end, []
    for layer, name in enumerate(frame.layers):
        uses = _uses(name, truth.maps)
        if not uses:
            return f"{name}: this is no self-attention"
        faults = {index: mismatch(frame, layer, truth.maps[index], truth) for index in uses}
        equal = [index for index in uses if faults[index] is None]
        if not equal:
            return f"{name}: {faults[uses[0]]}"
        fresh = [index for index in equal if end not in ends.get(index, ())]
        if not fresh:
            return f"{name}: shown twice"
        ends.setdefault(fresh[0], set()).add(end)
        matched.append(fresh[0])
    return None if matched == sorted(matched) else "the layers are not in the order that they ran"


def _uses(name: str, maps: list[Map]) -> list[int]:
    """The maps of the module that `name` is, or of the only one inside it."""
    path = name.partition("#")[0]
    paths = {found.path for found in maps}
    inside = [each for each in paths if each.startswith(f"{path}.")]
    if path not in paths and len(inside) == 1:
        path = inside[0]
    return [index for index, found in enumerate(maps) if found.path == path]


def _is_said(path: str, events: list[Event]) -> bool:
    """Whether an event names the module or one that holds it, perhaps with `*` for a number."""
    return any(
        fnmatchcase(path, named) or fnmatchcase(path, f"{named}.*")
        for event in events
        if event.kind in ("left_out", "no_attention")
        for quoted, dotted in _PATH.findall(event.message)
        for named in [(quoted or dotted).partition("#")[0]]
    )


def _list(paths: list[str]) -> str:
    distinct = list(dict.fromkeys(paths))
    return ", ".join(distinct[:3]) + f" and {len(distinct) - 3} more" * (len(distinct) > 3)
