"""The terminal dashboard. It shows any `Source`, and knows nothing of where records come from."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from monitor.dashboard.app import Dashboard
from monitor.dashboard.controls import Answer
from monitor.dashboard.state.differences import Differences, in_background
from monitor.dashboard.state.scene import Scene
from monitor.source import Program, Source

__all__ = ["pick", "run_dashboard"]


def run_dashboard(
    source: Source,
    *,
    theme: str = "dark",
    ascii: bool = False,
    program: Program | None = None,
    speed: float = 1.0,
    loop: bool = False,
    compare: Callable[[], Differences] | None = None,
) -> Answer:
    """Show `source` until the user quits, and return what should become of `program`.

    `compare` may take long. Once it has returned, the heatmap shows how the runs differ.
    """
    scene = Scene(source, program, speed=speed, comparing=compare and in_background(compare))
    app = Dashboard(scene, theme=theme, ascii=ascii, loop=loop)
    with _rare_collections():
        answer = app.run()
    if app.failure:
        raise app.failure
    # A screen that closed without asking is no reason to end someone's training.
    return answer or "leave"


def pick(choices: Sequence[str]) -> int | None:
    """The index of the choice that the user picks, or None if they quit."""
    from monitor.dashboard.picker import Picker  # Its stock widgets are slow to import.

    return Picker(choices).run()


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Keeps full garbage collections, which take longer than a redraw, off the path of a key.

    A redraw makes thousands of short-lived segments, so by default one is due every few seconds,
    and it walks all that has been imported, torch included.
    """
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
