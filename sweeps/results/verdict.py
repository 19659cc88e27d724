"""Says in plain words whether the unlabelled data helped, why, and what to do next."""

from collections.abc import Iterator, Mapping
from typing import Any

from dashboards.text import describe_export, describe_gap, metric_name, score_text
from sweeps.results.outcome import BLEND, LABELS_ONLY_BLEND, Outcome
from sweeps.results.summary import Change, Comparison, Summary
from sweeps.spec.domains import Range
from sweeps.spec.preparing import Prepared
from sweeps.spec.space import Space
from trainables.errors import shown

_EDGE_FRACTION = 0.03
_FEW_TRIALS = 8
_NAMES = {BLEND: "the blend", LABELS_ONLY_BLEND: "the best blend that used none"}
_DOUBTS = {
    "interval": "That interval includes zero.",
    "one seed": "That interval leaves out the luck of training, because it rests on one seed.",
    "failed seeds": "That interval leaves out the runs that failed, so it may flatter.",
    "no test": "Those rows also chose the winners, so both scores are too good.",
}


def edges(space: Space, values: Mapping[str, Any]) -> dict[str, str]:
    """Return the searched parameters that lie at an end of their range which could be widened."""
    found = {}
    for name, entry in space.searched.items():
        if isinstance(entry, Range) and entry.count() > 3 and space.is_active(name, values):
            position = entry.position(values[name])
            is_low = 0 <= position <= _EDGE_FRACTION  # A time limit may put a length below that.
            if position >= 1 - _EDGE_FRACTION or (is_low and entry.low != 0):
                found[name] = "high" if position > 0.5 else "low"
    return found


def verdict(summary: Summary, outcome: Outcome, prepared: Prepared) -> str:
    if not outcome.learned:
        nothing = _nothing_learned(summary, outcome, prepared.dataset.transcribe)
        return " ".join([nothing, *_zero_shot(summary)])
    sentences = [
        *_finding(summary, outcome, prepared.spaces[summary.method]),
        *_change(summary),
        *_caveats(summary, outcome),
    ]
    if summary.zero_shot and summary.zero_shot.is_better:
        sentences[:0] = ["The pretrained model does better alone.", *_zero_shot(summary)]
    else:
        sentences += _zero_shot(summary)
    return " ".join([*sentences, f"Next, {_next_step(summary, outcome, prepared)}."])


def _nothing_learned(summary: Summary, outcome: Outcome, transcribe: bool) -> str:
    assert summary.export is not None
    score = summary.export.validation if summary.export.test is None else summary.export.test
    like = "saying nothing" if transcribe else "guessing, as far as these labels can show"
    longer = "raise params.epochs or label more" if transcribe else "label more"
    return (
        f"Nothing was learned. The best model's {outcome.scored_on} {metric_name(summary.metric)} "
        f"is {score_text(score, summary.metric)}, and it does no better than {like}. So its "
        "settings mean nothing, and the export is of no use. Next, see with `semisweep check` that "
        f"the target and the inputs are read as you meant, then {longer}."
    )


def _finding(summary: Summary, outcome: Outcome, space: Space) -> Iterator[str]:
    metric, own = summary.metric, outcome.comparisons.get("supervised")
    if (gain := outcome.gain) is None:
        assert summary.best is not None
        if not space.method.uses_unlabeled:
            yield "No unlabelled data was used."
        elif space.method.reads_unlabeled(space.parse(summary.best.params)):
            yield "With no supervised baseline, this can't tell whether the unlabelled data helped."
        else:
            yield f"The unlabelled data did not help. The best trial of {summary.method} used none."
    else:
        # Losing to another kind of model is no sign that the unlabelled data did harm.
        did_harm = gain.rival == "supervised" or (own and own.outcome == "worse")
        yield {
            "better": "The unlabelled data helped.",
            "worse": f"The unlabelled data {'hurt' if did_harm else 'did not help'}.",
            "unclear": "The data can't tell whether the unlabelled data helped.",
        }[gain.outcome]
        ours, rival = (_NAMES.get(name, name) for name in (gain.contender, gain.rival))
        cut = f", a cut of {gain.gain / gain.rival_score:.0%}" if gain.outcome == "better" else ""
        mean = f", over {gain.seeds} seeds," * (gain.seeds > 1 and outcome.scored_on == "test")
        yield (
            f"{outcome.scored_on.capitalize()} {metric_name(metric)}{mean} is "
            f"{score_text(gain.score, metric)} with {ours} and "
            f"{score_text(gain.rival_score, metric)} with {rival}: {_gap(gain, metric)}{cut}."
        )
        if gain.doubt:
            yield _DOUBTS[gain.doubt]
    for name, gap in outcome.comparisons.items():
        is_said = gain and (gain.contender, gain.rival) == (summary.method, name)
        if name in summary.baselines and not is_said:
            but = {"one seed": ", on one seed", "failed seeds": ", without the runs that failed"}
            yield (
                f"On its own, {summary.method} against {name} is {_gap(gap, metric)}"
                f"{but.get(gap.doubt or '', '')}."
            )
    assert summary.export is not None
    yield f"The export is {describe_export(summary.export.model_dump())}."


def _zero_shot(summary: Summary) -> Iterator[str]:
    if own := summary.zero_shot:
        theirs, ours = (score_text(s, summary.metric) for s in (own.score, own.export_score))
        yield (
            f"With its own decoder and no training, {own.encoder} has a "
            f"{metric_name(summary.metric)} of {theirs} on {own.clips} held-out clips, where the "
            f"export has {ours}."
        )


def _change(summary: Summary) -> Iterator[str]:
    if change := summary.change:
        before, now = (score_text(s, summary.metric) for s in (change.other_score, change.score))
        yield (
            f"On the {change.examples:,} test examples of {change.sweep}, the export's "
            f"{metric_name(summary.metric)} went from {before} to {now}: "
            f"{_gap(change, summary.metric)}"
            f"{', which may be chance' * (change.outcome == 'unclear')}."
        )


def _gap(gap: Comparison | Change, metric: str) -> str:
    return describe_gap(gap.gain, gap.interval, metric)


def _caveats(summary: Summary, outcome: Outcome) -> Iterator[str]:
    assert summary.best is not None and summary.export is not None
    labels, learned = summary.labels, summary.export.labels
    chose = f", {labels['validation']:,} more chose it" * (learned == labels["training"])
    tested = f", and {labels['test']:,} more tested it" * bool(labels["test"])
    yield f"It was given {learned:,} labels{chose}{tested}."
    if outcome.scored_on == "out-of-fold":
        yield (
            "With no test split, each label was predicted by models that had not learned it. The "
            "same labels chose the settings, so the scores may be a little too good."
        )
    if outcome.commonest_class is not None:
        yield f"Its error is about that of always answering {shown(outcome.commonest_class)}."
    winners = {summary.method: summary.best, **summary.baselines}
    counts = {name: w.trials["complete"] + w.trials["pruned"] for name, w in winners.items()}
    if len(counts) > 1 and min(counts.values()) < max(_FEW_TRIALS, max(counts.values()) / 2):
        had = " and ".join(f"{name} {count}" for name, count in counts.items())
        yield f"The tuning was slight or unequal: trials that didn't fail were {had}."
    if summary.ended_by == "settled":
        yield (
            f"The search stopped at {sum(summary.trials.values())} trials, because its "
            f"{labels['validation']:,} validation labels showed no clear gain from more."
        )
    if summary.trial_length < 1:
        yield (
            "To fit the time limit, winners took as little as "
            f"{max(summary.trial_length, 0.01):.0%} of their usual steps."
        )
    for name, reason in outcome.failures.items():
        cause = reason.splitlines()[0][:200].rstrip(".")
        yield f"The {name} model is left out: {cause}."
    for name, winner in winners.items():
        if winner.failed_seeds:
            yield (
                f"The {name} winner failed on {winner.failed_seeds} fresh seed(s), which its "
                "scores leave out."
            )
        if winner.unconfirmed_leader is not None:
            yield f"Trial {winner.unconfirmed_leader} leads {name}'s search, but is unconfirmed."
        if winner.edges:
            ends = ", ".join(f"{param} ({end})" for param, end in winner.edges.items())
            yield f"The {name} winner is at the edge of its range in {ends}; wider may do better."


def _next_step(summary: Summary, outcome: Outcome, prepared: Prepared) -> str:
    gain, data = outcome.gain, prepared.spec.data
    if outcome.commonest_class is not None:
        return "if the rarer classes matter, run again with search.metric set to f1 or auc"
    if summary.zero_shot and summary.zero_shot.is_better:
        return f"transcribe with {summary.zero_shot.encoder} itself, unless it is too slow for you"
    use = "use the export"
    if summary.labels["test"] and data.refit and not isinstance(data.test, str):
        command = "semisweep train EXPORT --out DIR --set data.test=0"
        use += f", or let it learn the test labels too with `{command}`"
    if gain is None or gain.outcome == "better":
        return use
    if gain.outcome == "worse":
        return f"{use}. Check that the unlabelled data is like the labelled before gathering more"
    if gain.doubt == "no test":
        return f"{use}. For a verdict, run again with a test split"
    if gain.doubt == "failed seeds":
        return f"{use}. For a verdict, run again with ranges in which training doesn't fail"
    if gain.doubt == "one seed":
        return f"{use}. For a verdict, let search.confirm finish with two seeds or more"
    low, high = gain.interval
    times = ((high - low) / 2 / gain.gain) ** 2 if gain.gain > 0 else float("inf")
    if times > 25:
        return f"{use}. More labels are likelier to improve it than more unlabelled data"
    needed = float(f"{2 * times * outcome.scored_rows:.1g}")
    return f"{use}. It would take about {needed:,.0f} labels to score on to show a gap of this size"
