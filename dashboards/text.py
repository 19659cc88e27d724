"""Plans and outcomes as plain lines."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def number(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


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


def describe_plan(plan: Mapping[str, Any]) -> Iterator[str]:
    yield f"{plan['name']}: {describe_budgets(plan['trials'])}. The spec and data are valid."
    yield describe_data(plan["splits"], plan["content"])
    yield from plan["notes"]
    yield f"Model: {assignments(plan['model'])}"
    yield "Searched:" if plan["searched"] else "Searched: nothing"
    width = max(map(len, plan["searched"]), default=0)
    for name, entry in plan["searched"].items():
        yield f"  {name:<{width}}  {_entry(entry)}"
    yield from textwrap.wrap(f"Fixed: {assignments(plan['fixed'])}", 100, subsequent_indent="  ")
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
    summary: Mapping[str, Any], searched: Sequence[str], failures: Mapping[str, int], handle: str
) -> Iterator[str]:
    """``handle`` names the sweep in a shell command."""
    status, best = summary["status"], summary["best"]
    yield ""
    counts = describe_counts(summary["trials"])
    yield f"{status.capitalize()} after {duration(summary['seconds'])}: {counts}"
    for reason in sorted(failures, key=lambda reason: -failures[reason])[:3]:
        yield f"  {failures[reason]} failed: {reason.splitlines()[0][:300]}"
    if best:
        yield f"{'Winner' if status == 'finished' else 'Best so far'}: trial {best['trial']}"
        if searched:
            yield "  " + assignments({name: best["params"][name] for name in searched})
        winners = {summary["method"]: best, **summary["baselines"]}
        for name, winner in winners.items():
            yield f"  {name + ':':<{max(map(len, winners)) + 1}} {_scores(winner)}"
    yield f"Results:  {summary['folder']}"
    if best:
        yield f"Config:   {summary['folder'] / 'best' / 'config.yaml'}"
    yield "Browse:   semisweep ui"
    if status == "finished":
        yield f"Extend:   semisweep resume {handle} --trials {2 * sum(summary['trials'].values())}"
    elif status == "stopped":
        yield f"Continue: semisweep resume {handle}"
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
