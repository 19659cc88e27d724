"""Chooses the view that suits where the output goes."""

from rich.console import Console

from dashboards.live import PlainView, TerminalView, View
from dashboards.notebook import NotebookView


def open_view(quiet: bool) -> View:
    if quiet:
        return View()
    console = Console()
    if console.is_jupyter:
        return NotebookView()
    can_redraw = console.is_terminal and not console.is_dumb_terminal
    return TerminalView(console) if can_redraw else PlainView()
