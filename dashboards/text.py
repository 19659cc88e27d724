"""Formats a sweep's plan, state and outcome as lines of plain text."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MAX_LISTED = 80
_ROLES = {
    "input": "Input",
    "segment": "Segments",
    "group": "Group",
    "number": "Numbers",
    "category": "Categories",
    "date": "Dates",
    "text": "Text",
    "left out": "Left out",
}


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def number(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def metric_name(metric: str) -> str:
    names = {"wer": "WER", "cer": "CER", "f1": "1 - F1", "auc": "1 - AUC"}
    return names.get(metric, metric.replace("_", " "))


def score_text(score: float | None, metric: str | None) -> str:
    if score is None:
        return "-"
    return f"{score:.3f}" if metric == "log_loss" else f"{score:.1%}"


def describe_gap(gain: float, interval: Sequence[float], metric: str) -> str:
    sign = 1 if gain >= 0 else -1
    low, high = sorted(sign * end for end in interval)
    scale, digits, unit = (1, 3, "") if metric == "log_loss" else (100, 1, " points")
    size, start, end = (f"{scale * value:.{digits}f}" for value in (sign * gain, low, high))
    return f"{size}{unit} {'lower' if sign > 0 else 'higher'} (95% interval {start} to {end})"


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={number(value)}" for name, value in values.items())


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {state}" for state, n in counts.items() if n or state == "complete")


def describe_budgets(
    budgets: Mapping[str, int], fewest: int | None, simple_models: Sequence[str]
) -> str:
    own, *baselines = (
        f"{fewest} to " * bool(fewest and fewest < count)
        + f"{count} trial{'s' * (count > 1)} of {name}"
        for name, count in budgets.items()
    )
    if simple_models:
        baselines.append(f"simple models ({', '.join(simple_models)})")
    return f"{own}, against {_and(baselines)}" if baselines else own


def describe_data(sizes: Mapping[str, int], content: str, refit: bool) -> str:
    labeled, unlabeled = f"{sizes['labeled']:,} labelled", f"{sizes['unlabeled']:,} unlabelled"
    parts = f"{labeled}, {unlabeled}, {sizes['validation']:,} validation"
    if refit:
        parts = f"{labeled} (a search validates on {sizes['validation']:,} of them), {unlabeled}"
    return f"Data: {parts}, {sizes['test']:,} test; {content}"


def listed(items: Sequence[str], separator: str = ", ") -> str:
    more = len(items) - _MAX_LISTED
    return separator.join(items[:_MAX_LISTED]) + f" and {more:,} more" * (more > 0)


def describe_reading(reading: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for the classes, and one for each role that a column has."""
    counts = [f"{_name(name)} ({count:,})" for name, count in reading["classes"].items()]
    target = f"Classes, with their rows: {listed(counts)}" if counts else "It holds transcripts."
    yield f"Target: {_name(reading['target'])}. {target}"
    if reading["no_label"]:
        yield f"No label: {listed(list(map(_name, reading['no_label'])))}"
    for role, title in _ROLES.items():
        by_detail = defaultdict(list)
        for column in (column for column in reading["columns"] if column["role"] == role):
            by_detail[column["detail"]].append(_name(column["name"]))
        groups = [listed(names) + f" ({why})" * bool(why) for why, names in by_detail.items()]
        if groups:
            yield f"{title}: {listed(groups, '; ')}"


def _name(text: str) -> str:
    """Quote a user's name if it could be misread in a list, or holds a terminal's codes."""
    return text if text.isprintable() and "," not in text and len(text) <= 60 else repr(text[:60])


def describe_plan(plan: Mapping[str, Any]) -> Iterator[str]:
    budgets = describe_budgets(plan["trials"], plan["min_trials"], plan["simple_models"])
    yield f"{plan['name']}: {budgets}. The spec and data are valid."
    yield describe_data(plan["splits"], plan["content"], plan["refit"])
    yield from describe_reading(plan["reading"])
    yield from plan["notes"]
    yield from (f"warning: {warning}" for warning in plan["warnings"])
    yield f"Model: {assignments(plan['model'])}"
    yield "Searched:" if plan["searched"] else "Searched: nothing"
    width = max(map(len, plan["searched"]), default=0)
    for name, entry in plan["searched"].items():
        yield f"  {name:<{width}}  {_entry(entry)}"
    yield from textwrap.wrap(f"Fixed: {assignments(plan['fixed'])}", 100, subsequent_indent="  ")
    if waiting := [f"{n:,} inputs with {name}" for name, n in plan["encoding"].items() if n]:
        yield f"To encode, once: {' and '.join(waiting)}, in {duration(plan['encoding_seconds'])}"
    if size := plan["disk_bytes"]:
        amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{-(-size // 10**6)} MB"
        yield f"Disk: {amount} of prepared data, on each machine and in a cluster's storage"
    yield f"Estimated time here: {duration(plan['estimated_seconds'])}, on {plan['resources']}"


def _entry(entry: Any) -> str:
    if isinstance(entry, list):
        return "one of " + ", ".join(map(number, entry))
    if when := entry.get("when"):
        plain = entry.get("options") or {key: v for key, v in entry.items() if key != "when"}
        conditions = (
            f"{name} is {' or '.join(map(number, values))}" for name, values in when.items()
        )
        return f"{_entry(plain)}, when {' and '.join(conditions)}"
    scale = ", log scale" if entry.get("log") else ""
    step = f", in steps of {number(entry['step'])}" if entry.get("step") else ""
    return f"{number(entry['low'])} to {number(entry['high'])}{scale}{step}"


def describe_outcome(
    summary: Mapping[str, Any], searched: Sequence[str], failures: Mapping[str, int], browse: str
) -> Iterator[str]:
    status, best, handle = summary["status"], summary["best"], summary["id"]
    yield ""
    counts = describe_counts(summary["trials"])
    yield f"{status.capitalize()} after {duration(summary['seconds'])}: {counts}"
    if summary["ended_by"] == "time limit":
        yield f"  The time limit ended a search of up to {summary['planned_trials']} trials."
    for reason in sorted(failures, key=lambda reason: -failures[reason])[:3]:
        yield f"  {failures[reason]} failed: {reason.splitlines()[0][:300]}"
    if best:
        yield _leader(summary)
        if searched:
            yield "  " + assignments({name: best["params"][name] for name in searched})
        yield from _winners(summary)
    if folder := summary["folder"]:
        yield f"Report:   {folder}/report.html"
        if best:
            yield f"Config:   {folder}/best/config.yaml"
    else:
        yield f"Report:   semisweep report {handle}"
    if browse:
        yield f"Browse:   {browse}"
    if best:
        yield f"Export:   semisweep export {handle} --out DIR"
    if status == "finished":
        yield f"Extend:   semisweep resume {handle} {_extension(summary)}"
        if summary["unlabeled_gain"]:
            yield f"Label:    semisweep suggest {handle} --count 50 --out to-label.csv"
    elif status == "stopped":
        yield f"Continue: semisweep resume {handle}"
    yield from _verdict(summary)


def _extension(summary: Mapping[str, Any]) -> str:
    """Return the options of a ``resume`` that would search further."""
    unlimited, drawn = "--set search.time_limit=null", sum(summary["trials"].values())
    if summary["ended_by"] == "time limit":
        return unlimited
    more = f"--trials {max(2 * drawn, summary['planned_trials'] or 0)}"
    return f"{more} {unlimited}" if summary["trial_length"] < 1 else more


def describe_state(state: Mapping[str, Any]) -> Iterator[str]:
    where = f" on {state['address']}" if state["address"] else ""
    so_far = f", after {duration(state['seconds'])}: {describe_counts(state['trials'])}"
    yield f"{state['id']}: {state['status']}{where}{so_far * bool(state['trials'])}"
    if state["error"]:
        yield state["error"]
    if state["best"]:
        yield _leader(state)
        yield from _winners(state)
    if state["storage"]:
        yield f"Storage:  {state['storage']}"
    if state["status"] == "stopped":
        yield f"Continue: semisweep resume {state['id']}"
    yield from _verdict(state)


def describe_list(states: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    rows = [("ID", "STATUS", "METHOD", "TRIALS", "VALIDATION", "TEST", "WHERE")]
    for state in states:
        best = state["export"] or state["best"] or {}
        validation, test = (
            score_text(best.get(k), state["metric"]) for k in ("validation", "test")
        )
        ended, where = str(sum(state["trials"].values())), state["address"] or "here"
        rows.append(
            (state["id"], state["status"], state["method"] or "-", ended, validation, test, where)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if states else [("No sweeps yet.",)]:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield from dict.fromkeys(state["error"] for state in states if state["status"] == "unknown")


def describe_export(export: Mapping[str, Any]) -> str:
    if len(export["members"]) == 1:
        return str(export["name"])
    members = sorted(export["members"].items(), key=lambda pair: -pair[1])
    return f"a blend of {_and([f'{name} ({share:.0%})' for name, share in members])}"


def describe_metrics(export: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the name and value of each of the export's usual metrics."""
    of = "" if export.get("positive") is None else f" of {export['positive'][:60]!r}"
    return [
        (name.upper() + of * (name == "f1"), f"{value:.3f}")
        if name in ("f1", "auc")
        else (metric_name(name), score_text(value, name))
        for name, value in export["metrics"].items()
    ]


def _and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def _leader(summary: Mapping[str, Any]) -> str:
    title = "Winner" if summary["status"] == "finished" else "Best so far"
    if summary["export"] and not summary["export"]["learned"]:
        title = "Nothing was learned, so there is no winner. The leader"
    return f"{title}: trial {summary['best']['trial']} of {summary['method']}"


def _winners(summary: Mapping[str, Any]) -> Iterator[str]:
    metric, export = summary["metric"], summary["export"]
    winners = {summary["method"]: summary["best"], **summary["baselines"]}
    lines = {name: _scores(each, metric) + _runs(each) for name, each in winners.items()}
    lines |= {name: _scores(each, metric) for name, each in summary["simple_models"].items()}
    if metric not in ("error", "wer"):
        yield f"Scores are {metric_name(metric)}, so lower is better:"
    for name, line in lines.items():
        yield f"  {name + ':':<{max(map(len, lines)) + 1}} {line}"
    if export:
        yield f"Best model: {describe_export(export)}"
        yield f"  {_scores(export, metric)}"
        if len(metrics := describe_metrics(export)) > 1:
            yield f"  {export['scored_on']}: {', '.join(map(' '.join, metrics))}"


def _verdict(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["verdict"]:
        yield ""
        yield from textwrap.wrap(f"Verdict: {summary['verdict']}", 88, break_on_hyphens=False)


def _scores(scored: Mapping[str, Any], metric: str) -> str:
    text = f"validation {score_text(scored['validation'], metric)}"
    if scored["test"] is not None:
        test, low, high = (
            score_text(v, metric) for v in (scored["test"], *scored["test_interval"])
        )
        text += f", test {test} (95% interval {low} to {high})"
    return text


def _runs(winner: Mapping[str, Any]) -> str:
    if winner["exported_trial"] == winner["trial"] or winner.get("confirmations") == 0:
        return ", unconfirmed"
    return f", over {len(winner['seeds'])} fresh seed{'s' * (len(winner['seeds']) > 1)}"
