"""Shows a running sweep, and its summary, as HTML in a Jupyter notebook."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from dashboards.live import PlainView, Snapshot
from dashboards.text import (
    describe_counts,
    describe_export,
    duration,
    metric_name,
    score_text,
)


class NotebookView(PlainView):
    """Prints lines, and keeps one display of the progress up to date."""

    def __init__(self) -> None:
        super().__init__()
        self._handles: dict[str, tuple[Any, str]] = {}

    def show(self, snapshot: Snapshot) -> None:
        table = _table(*snapshot.leading()) if snapshot.leaders else ""
        self._display("", _bar(snapshot.fraction, snapshot.headline()) + table)

    def advance(self, work: str, done: int, total: int) -> None:
        self._display(work, _bar(done / max(total, 1), f"{work}: {done:,} of {total:,}"))

    def _display(self, work: str, html: str) -> None:
        display = sys.modules["IPython.display"]
        handle, shown = self._handles.get(work, (None, None))
        if handle is None:
            handle = display.display(display.HTML(html), display_id=True)
        elif html != shown:
            handle.update(display.HTML(html))
        self._handles[work] = handle, html


def summary_html(summary: Mapping[str, Any]) -> str:
    metric, export, rows = summary["metric"], summary["export"], []
    contenders = {f"the export: {describe_export(export)}": export} if export else {}
    contenders |= {summary["method"]: summary["best"]} if summary["best"] else {}
    for name, each in (contenders | summary["baselines"] | summary["simple_models"]).items():
        interval = " to ".join(score_text(end, metric) for end in each["test_interval"] or ())
        rows.append(
            [name, *(score_text(each[k], metric) for k in ("validation", "test")), interval]
        )
    state = f"{summary['status']} after {duration(summary['seconds'])}"
    headings = "Contender", f"Validation {metric_name(metric)}", "Test", "95% interval"
    return (
        f"<p><strong>{escape(summary['id'])}</strong>: {state}, "
        f"{describe_counts(summary['trials'])}</p>"
        f"<p>{escape(summary['verdict'] or summary['error'] or '')}</p>"
        f"{_table(headings, rows) if rows else ''}"
    )


def _bar(fraction: float, text: str) -> str:
    return f'<p><progress value="{fraction:.2f}"></progress> {fraction:.0%} {escape(text)}</p>'


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"
