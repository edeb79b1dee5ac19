"""Every key: what it is called, what it does and where. Dispatch, help and hints all read this."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from monitor.dashboard.controls import Controls
from monitor.dashboard.layout import TOGGLED
from monitor.dashboard.state.scene import Scene, View
from monitor.dashboard.state.store import MOST_TRACKS

_MAIN: tuple[View, ...] = ("main",)
_HEAD: tuple[View, ...] = ("head",)
_LIST: tuple[View, ...] = ("overview",)
_ALL = _MAIN + _HEAD + _LIST


class Key(NamedTuple):
    """A row of the help. `action` is called with the value of whichever key was pressed."""

    name: str
    does: str
    action: Callable[..., None]
    values: Mapping[str, object]
    """By Textual's name for the key. None stands for no argument."""
    hint: str = ""
    """A word for the bottom line."""
    views: tuple[View, ...] = _MAIN + _HEAD


def _on(*keys: str) -> dict[str, None]:
    return dict.fromkeys(keys)


def _both(forward: str, back: str, step: int = 1) -> dict[str, int]:
    return {forward: step, back: -step}


_LEAPS = _both("pagedown", "pageup") | _both("shift+right", "shift+left")
_BRACKETS = _both("right_square_bracket", "left_square_bracket")
_ZOOMS = {"plus": 0.5, "equals_sign": 0.5, "minus": 2, "0": float("inf")}
_HEAD_MOVES = {"h": (0, -1), "j": (1, 0), "k": (-1, 0), "l": (0, 1)}
_HEAD_MOVES |= {"H": (0, -8), "J": (8, 0), "K": (-8, 0), "L": (0, 8)}
_DIGITS = {str(digit): pane for digit, pane in enumerate(TOGGLED, 1)}
_ROW_MOVES = _both("down", "up") | _both("j", "k") | _both("pagedown", "pageup", 20)
_ROW_MOVES |= _both("end", "home", MOST_TRACKS)

do = Controls
_GENERAL = [
    Key("?", "this help", do.help, _on("question_mark"), "help", _ALL),
    Key("q", "quit", do.quit, _on("q", "ctrl+c"), "quit", _ALL),
    Key("Esc", "back to the charts", do.back, _on("escape"), "back", _HEAD + _LIST),
    Key("r", "start or stop recording", do.record, _on("r"), views=_ALL),
    Key("t", "dark or light theme", do.switch_theme, _on("t"), views=_ALL),
]
_TIME = [
    Key("space", "pause or play", do.pause, _on("space"), "pause"),
    Key("← →", "step one reading", do.step, _both("right", "left"), "step"),
    Key("PgUp PgDn", "leap a tenth of the chart", do.leap, _LEAPS),
    Key("↑ ↓", "play faster, slower", do.scale_speed, {"up": 2, "down": 0.5}, "speed"),
    Key("n N", "next, previous event", do.to_finding, _both("n", "N"), "event"),
    Key("] [", "next, previous log entry", do.to_entry, _BRACKETS),
    Key("Home", "go to the start", do.to_start, _on("home", "g")),
    Key("End", "follow live; a replay's end", do.to_end, _on("end", "G"), "follow"),
    Key("m", "mark this cycle", do.mark, _on("m")),
]
_CHARTS = [
    Key("+ - 0", "zoom in, out, to all", do.zoom, _ZOOMS, "zoom", _MAIN),
    Key("y", "scale to fit, or 0 to 1", do.switch_scale, _on("y")),
    Key("x", "chart by step or by cycle", do.switch_axis, _on("x")),
    Key("s S", "next, previous series", do.next_series, _both("s", "S"), views=_MAIN),
]
_HEADS = [
    Key("h j k l", "select a head; capitals leap", do.move_head, _HEAD_MOVES, "head"),
    Key("Enter", "open its map and history", do.open_head, _on("enter"), "open", _MAIN),
    Key("u d", "choose the map's query", do.move_query, _both("u", "d"), "query", _HEAD),
    Key("c C", "colour by another measure", do.next_mode, _both("c", "C"), "measure"),
]
_PANES = [
    Key("1 to 9", "show or hide a pane", do.toggle, _DIGITS, "panes", _MAIN),
    Key("z", "enlarge the lower panes", do.enlarge, _on("z"), views=_MAIN),
    Key("u d", "scroll output and estimates", do.scroll, _both("d", "u"), views=_MAIN),
]
_RUNS = [
    Key("Tab", "switch to the next", do.next_track, _both("tab", "shift+tab")),
    Key("o", "overlay the others", do.overlay, _on("o")),
    Key("a", "list them all, and there:", do.overview, _on("a"), "all runs"),
    Key("↑ ↓", "  select one", do.move_row, _ROW_MOVES, "select", _LIST),
    Key("Enter", "  open it", do.open_row, _on("enter"), "open", _LIST),
    Key("space", "  pin it to the overlay", do.pin, _on("space"), "pin", _LIST),
    Key("s", "  sort by name or by Φ", do.sort, _on("s"), "sort", _LIST),
]
GROUPS = {
    "Time": _TIME,
    "Charts": _CHARTS,
    "Panes": _PANES,
    "Heads": _HEADS,
    "Runs and streams": _RUNS,
    "Everywhere": _GENERAL,
}
KEYS = _GENERAL + _TIME + _CHARTS + _HEADS + _PANES + _RUNS
"""In the order of the hints."""

ANSWERS = [
    Key("s", "stop it", do.answer, {"s": "stop", "ctrl+c": "stop"}),
    Key("l", "leave it running", do.answer, {"l": "leave"}),
    Key("Esc", "keep watching", do.close_dialog, _on("escape")),
]


def dispatch(pressed: str, scene: Scene, controls: Controls) -> None:
    if scene.dialog == "help":
        controls.close_dialog()
        return
    keys = ANSWERS if scene.dialog == "quit" else [key for key in KEYS if scene.view in key.views]
    for key in keys:
        if pressed in key.values:
            value = key.values[pressed]
            key.action(controls, *(() if value is None else (value,)))
            return


def hints(view: View | None) -> list[tuple[str, str]]:
    """Each key and word for the bottom line: those of a view, or with None only those of all."""
    offered = [key for key in KEYS if view in key.views or key.views == _ALL]
    return [(_squeezed(key.name), key.hint) for key in offered if key.hint]


def _squeezed(name: str) -> str:
    parts = name.replace(" to ", "-").split()
    return "/".join(parts) if len(parts) == 2 else "".join(parts)
