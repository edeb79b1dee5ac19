"""What the launched program has printed."""

from monitor.dashboard.drawing.look import Line
from monitor.dashboard.drawing.palette import Ink
from monitor.dashboard.state.transcript import squeezed
from monitor.dashboard.widgets.scrolling import ScrollingPane


class OutputPane(ScrollingPane):
    digit = "8"
    anchored_at_end = True

    def signature(self) -> object:
        return self.scene.transcript.version, self.moved

    def draw(self, width: int, height: int) -> list[Line]:
        if self.scene.program is None:
            why = "Only a program started with `phi-monitor run` or `demo` has its output here."
            return [self.title(width, "Output"), *self.prose(why, width)]
        look, lines = self.look, self.scene.transcript.lines
        view = self.in_view(len(lines), height - 1)
        rows = [
            [piece]
            for line in lines[view]
            for piece in look.folded(look.span(squeezed(line, width), Ink.MUTED), width)
        ]
        rows = rows[: height - 1] if view.start == 0 and self.moved else rows[1 - height :]
        return [self.title(width, "Output", None, self.position(view, len(lines))), *rows]
