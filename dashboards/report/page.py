"""Puts the report's text and plots into one page."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dashboards.report import figures
from dashboards.report.tables import Pair, Sweep, aligned
from dashboards.text import (
    describe_counts,
    describe_export,
    describe_gap,
    describe_metrics,
    duration,
    number,
)


def render(sweeps: Sequence[Sweep], pairs: Sequence[Pair]) -> str:
    """Render one sweep's report, or the comparison of several. ``pairs`` has all but the first."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": number, "duration": duration, "counts": describe_counts}
    templates.filters |= {
        "export": describe_export,
        "metrics": describe_metrics,
        "aligned": aligned,
        "gap": describe_gap,
    }
    # Find the file that plotly.offline.get_plotlyjs reads, without importing all of Plotly.
    library = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    values: dict[str, Any] = {"sweeps": sweeps, "library": Path(str(library)).read_text("utf-8")}
    if len(sweeps) > 1:
        metrics = dict.fromkeys(sweep.metric for sweep in sweeps)
        alike = [[sweep for sweep in sweeps if sweep.metric == metric] for metric in metrics]
        return templates.get_template("comparison.html").render(
            values,
            pairs=list(zip(sweeps[1:], pairs, strict=True)),
            same_data=len({sweep.fingerprint for sweep in sweeps}) == 1,
            intervals=[plot for group in alike if (plot := figures.intervals(group))],
            progress=[plot for group in alike if (plot := figures.progress(group))],
        )
    [sweep], failures = sweeps, defaultdict(list)
    for trial in sweep.trials:
        if trial.state == "failed":
            failures[trial.reason[:1000]].append(trial.number)
    return templates.get_template("sweep.html").render(
        values,
        sweep=sweep,
        summary=sweep.summary,
        progress=figures.progress(sweeps),
        importance=figures.importance(sweep),
        slices=figures.slices(sweep),
        max_points=figures.MAX_POINTS,
        parallel=figures.parallel(sweep),
        curves=figures.curves(sweep),
        intervals=figures.intervals(sweeps),
        failures=sorted(failures.items(), key=lambda pair: -len(pair[1])),
    )
