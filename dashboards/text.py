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
    return {"wer": "WER", "cer": "CER", "balanced_error": "balanced error"}.get(metric, metric)


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={number(value)}" for name, value in values.items())


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {state}" for state, n in counts.items() if n or state == "complete")


def describe_budgets(budgets: Mapping[str, int]) -> str:
    own, *baselines = (
        f"{count} trial{'s' * (count > 1)} of {name}" for name, count in budgets.items()
    )
    return f"{own}, against {' and '.join(baselines)}" if baselines else own


def describe_data(sizes: Mapping[str, int], content: str) -> str:
    return (
        f"Data: {sizes['labeled']:,} labelled, {sizes['unlabeled']:,} unlabelled, "
        f"{sizes['validation']:,} validation, {sizes['test']:,} test; {content}"
    )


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
    yield f"{plan['name']}: {describe_budgets(plan['trials'])}. The spec and data are valid."
    yield describe_data(plan["splits"], plan["content"])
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
        yield f"Extend:   semisweep resume {handle} --trials {2 * sum(summary['trials'].values())}"
    elif status == "stopped":
        yield f"Continue: semisweep resume {handle}"
    yield from _verdict(summary)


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
        scores = [(state["best"] or {}).get(key) for key in ("validation", "test")]
        validation, test = ("-" if score is None else f"{score:.1%}" for score in scores)
        ended, where = str(sum(state["trials"].values())), state["address"] or "here"
        rows.append(
            (state["id"], state["status"], state["method"] or "-", ended, validation, test, where)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if states else [("No sweeps yet.",)]:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield from dict.fromkeys(state["error"] for state in states if state["status"] == "unknown")


def _leader(summary: Mapping[str, Any]) -> str:
    title = "Winner" if summary["status"] == "finished" else "Best so far"
    return f"{title}: trial {summary['best']['trial']}"


def _winners(summary: Mapping[str, Any]) -> Iterator[str]:
    winners = {summary["method"]: summary["best"], **summary["baselines"]}
    for name, winner in winners.items():
        yield f"  {name + ':':<{max(map(len, winners)) + 1}} {_scores(winner)}"


def _verdict(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["verdict"]:
        yield ""
        yield from textwrap.wrap(f"Verdict: {summary['verdict']}", 88, break_on_hyphens=False)


def _scores(winner: Mapping[str, Any]) -> str:
    text = f"validation {winner['validation']:.1%}"
    if winner["test"] is not None:
        low, high = winner["test_interval"]
        text += f", test {winner['test']:.1%} (95% interval {low:.1%} to {high:.1%})"
    if winner["exported_trial"] == winner["trial"]:
        return f"{text}, unconfirmed"
    return f"{text}, over {len(winner['seeds'])} fresh seed{'s' * (len(winner['seeds']) > 1)}"
