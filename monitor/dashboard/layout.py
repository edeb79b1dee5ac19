"""Which panes are on screen, and how many rows each has. The stylesheet does the rest."""

from typing import NamedTuple

from monitor.dashboard.state.scene import Scene
from monitor.dashboard.state.track import SURPRISAL, Track

Plan = dict[str, int | None]
"""The rows of each pane and container to show, by id. Those with None share what is left."""

TOGGLED = ("phi", "rate", "series", "heads", "tokens", "log", "estimates", "output", "attention")
"""In the order of their number keys."""
SERIES = ("series", "series-2", "series-3")
MEDIUM, WIDE = 110, 170
HEATMAP_CHROME = 3
"""The heatmap's title, its heads' numbers and its selected head's line."""

_CONTAINERS = {
    "maps": ("before", "map"),
    "charts": ("phi", "rate", *SERIES, "axis", "maps"),
    "side": ("heads", "attention", "history"),
    "upper": ("charts", "side"),
}
_QUESTION_ROWS = 3
_LEAST_HISTORY, _LEAST_MAP = 5, 9
_MAP_ROWS = 17
"""A title, and a window of 64 tokens at two tokens to a half row."""


class Rows(NamedTuple):
    header: int
    status: int
    chart: int
    """Of each chart under Φ."""
    lower: int


_SHORT, _ROOMY, _TALL = Rows(3, 1, 3, 4), Rows(4, 2, 4, 6), Rows(4, 2, 7, 10)


def arrange(scene: Scene, width: int, height: int) -> Plan:
    rows = _SHORT if height < 32 else _ROOMY if height < 48 else _TALL
    plan: Plan = {"header": 1, "status": rows.status}
    if scene.dialog == "quit":
        plan["quit"] = _QUESTION_ROWS
    if scene.dialog == "help":
        return plan | {"help": None}
    if scene.view == "overview":
        return plan | {"overview": None}
    if scene.track is None:
        said = len(scene.transcript.lines) > 1
        return plan | {"waiting": None} | (dict.fromkeys(("lower", "output")) if said else {})

    plan["header"] = rows.header
    tokens = 4 if rows is not _SHORT and width < WIDE else 3
    room = height - sum(count or 0 for count in plan.values())
    if scene.view == "head":
        plan |= _head(scene, width, room, rows)
    else:
        plan |= _main(scene, scene.track, width, room, rows, tokens)
    for container, children in _CONTAINERS.items():
        if plan.keys() & children:
            plan[container] = None
    return plan


def _head(scene: Scene, width: int, room: int, rows: Rows) -> Plan:
    """One head's map. After an event, its map from before and the event's words come first."""
    plan: Plan = {"map": None}
    if scene.focus:
        plan["before"] = None
        if rows is not _SHORT:
            plan |= {"log": None, "lower": rows.lower}
            room -= rows.lower
        if width < MEDIUM:
            return plan
    return plan | {"heads": _heatmap_rows(scene, room - _LEAST_HISTORY - 1), "history": None}


def _main(scene: Scene, track: Track, width: int, room: int, rows: Rows, tokens: int) -> Plan:
    measured = track.newest is not None or not track.series
    wanted = dict.fromkeys(("phi", "rate", "heads", "tokens"), measured)
    wanted["series"] = bool(track.series) and (rows is not _SHORT or not measured)
    if SURPRISAL in track.scalars and not wanted["series"] and "series" not in scene.panes:
        wanted |= {"series": True, "rate": False}  # The header has dΦ/dt too.
    wanted |= scene.panes
    plan: Plan = dict.fromkeys(_lower(scene, track, width, measured))
    if plan and scene.enlarged:
        return plan | {"lower": None}
    if plan:
        plan["lower"] = rows.lower if measured else room // 2
    if wanted["tokens"]:
        plan["tokens"] = tokens
    room -= sum(count or 0 for count in plan.values())
    upper = _charts(wanted, track, room, rows.chart) | _side(scene, wanted, width, room)
    if not upper and "lower" in plan:
        plan["lower"] = None
    return plan | upper


def _charts(wanted: dict[str, bool], track: Track, room: int, rows: int) -> Plan:
    """Φ takes what the others leave, which is at least twice what each of them has."""
    names = [name for name in ("phi", "rate") if wanted[name]]
    if wanted["series"]:
        spare = room // max(rows, 5) - 2 * wanted["phi"] - wanted["rate"]
        if SURPRISAL in track.scalars and len(track.scalars) > 1 and room > 5 * rows:
            spare = max(spare, 2)  # It comes first, and must not push the user's own loss out.
        names += SERIES[: max(1, min(spare, len(track.series)))]
    plan: Plan = {name: rows if wanted["phi"] and name != "phi" else None for name in names}
    return plan | {"axis": 1} if plan else plan


def _side(scene: Scene, wanted: dict[str, bool], width: int, room: int) -> Plan:
    """The heatmap and, in the rows that it does not need, its selected head's map and history."""
    detailed = bool(scene.inspector.layers) and width >= MEDIUM
    heads = _heatmap_rows(scene, room) if wanted["heads"] else 0
    if not wanted.get("attention", detailed and heads and room - heads >= _LEAST_MAP):
        if not heads:
            return {}
        fits = detailed and room - heads >= _LEAST_HISTORY
        return {"heads": heads, "history": None} if fits else {"heads": None}
    if not heads:
        return {"attention": None}
    if room - heads < _LEAST_MAP:
        heads = _heatmap_rows(scene, room - _LEAST_MAP)
    if room - heads < _MAP_ROWS + _LEAST_HISTORY:
        return {"heads": heads, "attention": None}
    return {"heads": heads, "attention": _MAP_ROWS, "history": None}


def _heatmap_rows(scene: Scene, room: int) -> int:
    """More rows for each layer if they are few, and half a row if they are too many."""
    layers = len(scene.inspector.layers) or 1
    each = 3 if room >= 12 * layers else 1
    rows = layers * each if layers < room else (layers + 1) // 2
    return max(HEATMAP_CHROME + 1, min(room, rows + HEATMAP_CHROME))


def _lower(scene: Scene, track: Track, width: int, measured: bool) -> list[str]:
    """The panes that the user asked for, then those that have something to say, as far as fit."""
    useful = {
        "log": True,
        "output": bool(scene.transcript.version),
        "estimates": bool(track.estimates),
    }
    order = list(useful) if measured else ["estimates", "log", "output"]
    asked = [name for name in reversed(scene.panes) if name in useful and scene.panes[name]]
    offered = [name for name in order if useful[name] and name not in scene.panes]
    return (asked + offered)[: 1 + (width >= MEDIUM) + (width >= WIDE)]
