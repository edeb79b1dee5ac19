"""Asks which of several live runs to watch."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.widgets import OptionList, Static

from monitor.dashboard.drawing.text import printable
from monitor.dashboard.driver import HangUpDriver


class Picker(App[int]):
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [("q,escape,ctrl+c", "quit")]

    def __init__(self, choices: Sequence[str]) -> None:
        super().__init__(driver_class=HangUpDriver, ansi_color=True)
        self.choices = choices
        self.theme = "ansi-dark"  # The terminal's own colours, dark or light.

    def compose(self) -> ComposeResult:
        yield Static("Watch which run? Arrows choose, Enter opens, q quits.", id="prompt")
        yield OptionList(*(Text(printable(choice)) for choice in self.choices))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.exit(event.option_index)
