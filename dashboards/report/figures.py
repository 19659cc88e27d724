"""Builds the report's plots as plain Plotly JSON. All are SVG, so none needs a graphics card.

Plotly interprets HTML tags in any text, so users' names and values are escaped by `_text`.
"""

import html
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, cycle
from typing import Any

from dashboards.report.tables import EXPORT, Axis, Row, Sweep
from dashboards.text import number

Figure = dict[str, Any]
MAX_POINTS = 1000
_MAX_LINES, _LEADING_LINES, _CURVES = 200, 10, 6
_AXIS_PIXELS = 84
_COLOURS = ("#1a85c8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7d8791")
_MAIN, _WINNER, _FAINT = _COLOURS[0], _COLOURS[1], "#8f99a3"
_CURVE_TITLES = {
    "supervised_loss": "supervised loss",
    "unsupervised_loss": "unsupervised loss",
    "acoustic_loss": "acoustic loss",
    "gamma": "γ<sub>k</sub>",
    "kept": "fraction of examples kept",
}


def _text(value: Any) -> str:
    text = number(value)
    return html.escape(text if len(text) <= 48 else f"{text[:47]}…", quote=False)


def _figure(
    traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> Figure:
    axis = {"automargin": True, "gridcolor": "#8f99a333", "zeroline": False}
    return {
        "data": traces,
        "layout": {
            "xaxis": axis | x,
            "yaxis": axis | y,
            "height": 300,
            "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 12},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
            "showlegend": False,
            "hovermode": "closest",
            "dragmode": False,  # A swipe then scrolls the page. The toolbar turns zooming on.
            **layout,
        },
    }


def _title(text: str) -> dict[str, Any]:
    return {"title": {"text": text, "standoff": 8}}


def _score_axis(title: str, sweep: Sweep) -> dict[str, Any]:
    digits, unit = (3, "f") if sweep.summary["metric"] == "log_loss" else (1, "%")
    formats = {"tickformat": f".{digits}~{unit}", "hoverformat": f".{digits}{unit}"}
    return _title(title) | formats | {"nticks": 7}


def _score_range(scores: Iterable[float | None]) -> dict[str, Any]:
    """Plotly would put equal scores in the middle of an axis that is 200 points long."""
    distinct = {score for score in scores if score is not None}
    return (
        {"range": [0, max(2 * distinct.pop(), 0.01)]}
        if len(distinct) == 1
        else {"rangemode": "nonnegative"}
    )


def _sample(rows: Sequence[Row], limit: int) -> list[Row]:
    """Keep at most ``limit`` rows: the first ``limit // 5``, and an even sample of the rest."""
    lead, rest = limit // 5, rows[limit // 5 :]
    return [*rows[:lead], *rest[:: max(-(-len(rest) // (limit - lead)), 1)]]


def progress(sweeps: Sequence[Sweep]) -> Figure | None:
    """Plot each search's best complete trial so far against the training time that it has spent."""
    traces: list[dict[str, Any]] = []
    for sweep in sweeps:
        for method in sweep.winners if len(sweeps) == 1 else [sweep.summary["method"]]:
            ended = [t for t in sweep.searches(method) if t.ended]
            ended.sort(key=lambda t: t.ended or 0)
            steps: list[tuple[float, float, int]] = []
            for spent, trial in zip(accumulate(t.seconds for t in ended), ended, strict=True):
                value = trial.value if trial.state == "complete" else None
                if value is not None and (not steps or value < steps[-1][1]):
                    steps.append((spent, value, trial.number))
            if steps:
                xs, ys, numbers = zip(*steps, (spent, *steps[-1][1:]), strict=True)
                traces.append(
                    {
                        "name": _text(method if len(sweeps) == 1 else sweep.summary["id"]),
                        "x": xs,
                        "y": ys,
                        "text": [f"trial {n}" for n in numbers],
                        "mode": "lines+markers",
                        "line": {"shape": "hv"},
                        "marker": {"size": [7] * len(steps) + [0], "opacity": 1},
                    }
                )
    x = _title("seconds of training, summed over workers") | {"rangemode": "tozero"}
    y = _score_axis(f"best validation {sweeps[0].metric}", sweeps[0])
    y |= _score_range(score for trace in traces for score in trace["y"])
    return _figure(traces, x, y, showlegend=True, colorway=_COLOURS) if traces else None


def importance(sweep: Sweep) -> Figure | None:
    shares = sweep.importance or {}
    names = sorted(shares, key=shares.__getitem__)
    places = list(range(len(names)))
    style = {"type": "bar", "orientation": "h", "marker": {"color": _MAIN}, "hoverinfo": "x"}
    bars = {**style, "x": [shares[name] for name in names], "y": places}
    x = _title("share of the ranking that it alone explains") | {
        "tickformat": ".0%",
        "range": [0, 1],
    }
    y = {"tickvals": places, "ticktext": [f"{_text(name)} " for name in names], "showgrid": False}
    return _figure([bars], x, y, height=70 + 34 * len(names)) if names else None


def slices(sweep: Sweep) -> list[Figure]:
    rows, best = _sample(sweep.ranked, MAX_POINTS), sweep.summary["best"] or {}
    pruned = [t for t in rows if t.state == "pruned"]
    complete = [t for t in rows if t.state == "complete"]
    winner = [t for t in sweep.ranked if t.number == best.get("trial")]
    unfinished = [t for t in sweep.unfinished if t.curve][:MAX_POINTS]
    kinds = {
        sweep.unfinished_state: (unfinished, {"color": _COLOURS[2], "symbol": "triangle-up-open"}),
        "pruned": (pruned, {"color": _FAINT, "symbol": "circle-open"}),
        "complete": (complete, {"color": _MAIN, "opacity": 0.75}),
        "winner" if sweep.summary["status"] == "finished" else "leader": (
            winner,
            {"color": _WINNER, "symbol": "star", "size": 13},
        ),
    }

    def plot(axis: Axis) -> Figure:
        traces: list[dict[str, Any]] = []
        for name, (trials, marker) in kinds.items():
            trials = [t for t in trials if sweep.has_applied(t, axis)]
            values = [t.params[axis.name] for t in trials]
            traces.append(
                {
                    "name": name,
                    "x": [axis.options.index(v) for v in values] if axis.options else values,
                    "y": [t.latest for t in trials],
                    "text": [f"trial {t.number}" for t in trials],
                    "mode": "markers",
                    "marker": marker,
                }
            )
        x = _title(_text(axis.name))
        if axis.options:
            x["tickvals"] = list(range(len(axis.options)))
            x["range"] = [-0.5, len(axis.options) - 0.5]
            x["ticktext"] = [_text(option) for option in axis.options]
        elif axis.log:
            x |= {"type": "log", "tickformat": ".2~g", "hoverformat": ".3~g"}
            ends = math.log10(axis.low), math.log10(axis.high)
            margin = (ends[1] - ends[0]) / 12
            x["range"] = [ends[0] - margin, ends[1] + margin]
            middle = float(f"{math.sqrt(axis.low * axis.high):.2g}")
            x["tickvals"] = [axis.low, middle, axis.high]
        else:
            margin = (axis.high - axis.low) / 12
            x["range"] = [axis.low - margin, axis.high + margin]
        y = _score_axis(f"validation {sweep.metric}", sweep)
        y |= _score_range(score for trace in traces for score in trace["y"])
        return _figure(traces, x, y, height=230)

    return [plot(axis) for axis in sweep.axes] if rows or unfinished else []


def parallel(sweep: Sweep) -> Figure | None:
    rows, best = _sample(sweep.ranked, _MAX_LINES), sweep.summary["best"] or {}
    if not rows or not sweep.axes:
        return None
    rows += [t for t in sweep.ranked if t.number == best.get("trial") and t not in rows]
    scores = [t.value or 0 for t in rows]
    score = Axis("validation", min(scores), max(*scores, min(scores) + 1e-9))
    traces = []
    for place, trial in reversed(list(enumerate(rows))):
        is_leader = place < _LEADING_LINES and trial.state == "complete"
        colour, width = (_MAIN, 1.5) if is_leader else (_FAINT, 0.7)
        if trial.number == best.get("trial"):
            colour, width = _WINNER, 3
        cells = [
            (a, trial.params[a.name]) if sweep.has_applied(trial, a) else None for a in sweep.axes
        ]
        traces.append(
            {
                "name": f"trial {trial.number}",
                "y": [*(c and c[0].position(c[1]) for c in cells), score.position(trial.value)],
                "text": [*(_text(c[1]) if c else "" for c in cells), sweep.score(trial.value)],
                "hoverinfo": "name+text",
                "mode": "lines",
                "connectgaps": True,
                "line": {"color": colour, "width": width},
            }
        )
    traces.sort(key=lambda trace: trace["line"]["width"])  # type: ignore[index]
    marks = [[(a.position(v), _text(v)) for v in a.options or (a.low, a.high)] for a in sweep.axes]
    marks.append([(0, sweep.score(score.low)), (1, sweep.score(score.high))])
    style = {"showarrow": False}
    labels = [
        {"x": x, "y": y, "text": text, **style, "yshift": 20 * y - 10}
        for x, axis_marks in enumerate(marks)
        for y, text in axis_marks
    ]
    x = {
        "tickvals": list(range(len(marks))),
        "gridcolor": _COLOURS[-1],
        "range": [-0.45, len(marks) - 0.65],
        "ticklabeloverflow": "allow",
    }
    x["ticktext"] = [_text(a.name) + " (log)" * a.log for a in (*sweep.axes, score)]
    y_axis = {"visible": False, "range": [-0.1, 1.1]}
    figure = _figure(traces, x, y_axis, annotations=labels, height=360)
    return figure | {"least_width": _AXIS_PIXELS * len(marks)}


def curves(sweep: Sweep) -> list[Figure]:
    """Plot the learning curves of the best trials, and of the furthest that have yet to end."""
    best, unfinished = sweep.summary["best"] or {}, [t for t in sweep.unfinished if t.curve]
    half = _CURVES // 2
    rows = [*sweep.ranked[:half], *unfinished[:half], *sweep.ranked[half:], *unfinished[half:]]
    distinct: dict[str, Row] = {}  # Siblings' curves differ only in the last point.
    for trial in sorted(rows, key=lambda t: t.number != best.get("trial"))[: 20 * _CURVES]:
        distinct.setdefault(str(trial.curve[min(trial.curve)]), trial)
    rows = list(distinct.values())[:_CURVES]
    names = dict.fromkeys(name for t in rows for point in t.curve.values() for name in point)
    names.pop("validation_loss", None)
    figures = []
    for name in sorted(names, key=lambda name: name != "validation"):
        traces = [
            {
                "name": f"trial {t.number}"
                + f" ({sweep.unfinished_state})" * (t.state == "running"),
                "x": [epoch for epoch, point in t.curve.items() if name in point],
                "y": [point[name] for point in t.curve.values() if name in point],
                "mode": "lines"
                if sum(name in p for p in t.curve.values()) > 2
                else "lines+markers",
                "line": {"color": colour, "width": 3 if t.number == best.get("trial") else 1.3},
            }
            for t, colour in zip(rows, cycle((_WINNER, _MAIN, *_COLOURS[2:])))
        ]
        y = _title(_CURVE_TITLES.get(name) or _text(name))
        y |= {"rangemode": "nonnegative"} if name in ("gamma", "kept") else {}
        if name == "validation":
            y = _score_axis(f"validation {sweep.metric}", sweep)
            y |= _score_range(point.get(name) for t in rows for point in t.curve.values())
        is_short = max(max(t.curve) for t in rows) <= 8
        x = _title("epoch") | {"rangemode": "nonnegative"} | ({"dtick": 1} if is_short else {})
        figures.append(_figure(traces, x, y, showlegend=name == "validation", height=300))
    return figures


def intervals(sweeps: Sequence[Sweep]) -> Figure | None:
    """Plot each tested contender's mean test score with its 95% interval."""
    rows = [
        (
            _text(method) + f" · {_text(sweep.summary['id'])}" * (len(sweeps) > 1),
            winner,
            method in (sweep.summary["method"], EXPORT),
        )
        for sweep in sweeps
        for method, winner in sweep.contenders.items()
        if winner["test"] is not None
    ]
    traces = [
        {
            "name": label,
            "x": [winner["test"]],
            "y": [-place],
            "hoverinfo": "x",
            "mode": "markers",
            "marker": {"size": 11, "color": _MAIN if is_own else _COLOURS[-1]},
            "error_x": {
                "array": [winner["test_interval"][1] - winner["test"]],
                "arrayminus": [winner["test"] - winner["test_interval"][0]],
                "color": _MAIN if is_own else _COLOURS[-1],
                "width": 6,
            },
        }
        for place, (label, winner, is_own) in enumerate(rows)
    ]
    x = _score_axis(f"test {sweeps[0].metric}, with its 95% interval", sweeps[0]) | {
        "rangemode": "tozero"
    }
    y = {"showticklabels": False, "dtick": 1, "range": [0.6 - len(rows), 0.8]}
    # Each name is above its interval, since a phone has no room beside it.
    style = {"x": 0, "xref": "paper", "xanchor": "left", "yshift": 15, "showarrow": False}
    labels = [{"y": -place, "text": label, **style} for place, (label, *_) in enumerate(rows)]
    return _figure(traces, x, y, annotations=labels, height=70 + 44 * len(rows)) if rows else None
