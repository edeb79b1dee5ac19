"""The key table, laid out to read."""

from itertools import zip_longest

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.keys import GROUPS, Key
from monitor.dashboard.layout import TOGGLED
from monitor.dashboard.widgets.pane import Pane

_COLUMN = 40
_NAME = 11
_LEGEND = (
    "Under Φ: ▲▼ transition, ! event, ∞ loop, ◆ mark, × lost, ~ warming, ─ learning.",
    " ".join(f"{digit} {name}" for digit, name in enumerate(TOGGLED, 1)),
    "Click a chart, a head or a log row to go there. The wheel zooms and scrolls.",
)


class Help(Pane):
    def draw(self, width: int, height: int) -> list[Line]:
        look = self.look
        groups = [self._group(name, keys) for name, keys in GROUPS.items()]
        middle = len(groups) // 2
        left, right = (
            [row for rows in half for row in rows] for half in (groups[:middle], groups[middle:])
        )
        column = min(max(_COLUMN, width // 2 - 1), 56)
        body = [
            look.fit(one, column) + other
            for one, other in zip_longest(left, right, fillvalue=Line())
        ]
        body += [[]] * (height > len(body) + len(_LEGEND) + 1)
        body += [[look.span(line, Ink.MUTED)] for line in _LEGEND]
        margin = look.gap(max(0, (width - 2 * column) // 2 - 1))
        title = self.title(width, "Keys", None, [look.span("any key closes this", Ink.MUTED)])
        return [title, *[[]] * ((height - len(body)) // 3), *([margin, *line] for line in body)]

    def _group(self, name: str, keys: list[Key]) -> list[Line]:
        look = self.look
        rows = [
            [look.cell(look.span(f" {key.name}", Ink.ACCENT), _NAME), look.span(key.does)]
            for key in keys
        ]
        return [[look.span(name, bold=True)], *rows]
