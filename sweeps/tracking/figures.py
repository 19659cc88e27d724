"""Decides which scores, names and descriptions MLflow shows of a sweep and its trials."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dashboards.mlflow_ui import ORDER, STATE, markdown_text, run_link
from dashboards.text import describe_export
from sweeps.results.outcome import Outcome
from sweeps.results.summary import Summary, Winner
from sweeps.store.ranking import find_winner, score_key
from sweeps.store.record import Record, Trial

TRIAL, EPOCH, STANDING = "semisweep.trial", "semisweep.epoch", "semisweep.standing"
NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
SCORES = ("summary_validation", "summary_test", "search_score")
"""These metrics are the table's columns."""
_RELATIONS = {"search": "from", "confirm": "confirms", "final": "final fit of"}
_PLACES = ("exported", "winner", "sweep", "best baseline", "scored", "running", "complete")
"""The table lists its rows in this order, and then those that ended early."""


@dataclass(frozen=True)
class Figures:
    """Holds a run's metrics and tags. A value of None withdraws whatever was sent before."""

    metrics: Mapping[str, float | None] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Figures") -> "Figures":
        return Figures({**self.metrics, **other.metrics}, {**self.tags, **other.tags})


def trial_figures(trial: Trial, state: str) -> Figures:
    """Return a trial's own figures. Only a complete search trial has a score that can be ranked."""
    tags = {EPOCH: trial.epoch, STATE: state, NAME: run_name(trial, state), ORDER: _order(state)}
    tags |= {"reason": trial.reason} if trial.reason else {}
    tags |= {"pruned": "true"} if state == "pruned" else {}
    if (trial.role, state) != ("search", "complete"):
        return Figures({}, tags)
    return Figures({"search_score": trial.value}, tags | {ORDER: _order("scored", trial)})


def run_name(trial: Trial, label: str) -> str:
    """Name a run. Its ``label`` is a state or a standing, which shows even without the columns."""
    if label in ("running", "complete"):
        label = "" if trial.parent is None else f"{_RELATIONS[trial.role]} {trial.parent}"
    return f"{trial.method}-{trial.number}" + f" ({label})" * bool(label)


def _order(place: str, trial: Trial | None = None) -> str:
    """Return text that sorts a row into its place, for the UI sorts by one column only."""
    scores = (f"{value:016.9f}" for value in (score_key(trial)[:2] if trial else ()))
    return " ".join([str(_PLACES.index(place) if place in _PLACES else len(_PLACES)), *scores])


def no_standing(trial: Trial, sent: Figures) -> Figures:
    """Withdraw what was ``sent`` for a trial's standing."""
    scores = [name for name in sent.metrics if name == "test" or name.startswith("summary_")]
    tags: dict[str, str | None] = {STANDING: "", "winner": None}
    if sent.tags.get(STANDING) in ("winner", "best baseline", "leading"):
        tags[DESCRIPTION] = None  # that of any other trial is a user's own
    return trial_figures(trial, trial.state) | Figures(dict.fromkeys(scores), tags)


class Standings:
    """Gives the parent run, and the trials that stand out, the figures of ``summary.json``."""

    def __init__(self, summary: Summary, record: Record, parent_page: str) -> None:
        self._summary, self._record, self._parent_page = summary, record, parent_page

    def of_sweep(self, winner_page: str | None) -> Figures:
        summary, best, export = self._summary, self._summary.best, self._summary.export
        metrics: dict[str, float | None] = {f"trials_{s}": n for s, n in summary.trials.items()}
        tags: dict[str, Any] = {ORDER: _order("sweep")}
        lines = [markdown_text(summary.verdict or summary.error or "")]
        if best:
            metrics |= {"validation": best.validation, "test": best.test, **_scores(best)}
            tags["best_trial"] = best.trial
        if best and winner_page:
            link = run_link(f"trial {best.trial}", winner_page)
            when = "" if summary.verdict else " so far"
            lines.append(f"The best of {markdown_text(summary.method)}{when} is {link}.")
        for others in (summary.baselines, summary.simple_models):
            metrics |= {f"test_{name}": other.test for name, other in others.items()}
        if export:
            metrics |= {f"export_{name}": value for name, value in export.metrics.items()}
            tags["export"] = describe_export(export.model_dump())
        return Figures(metrics, tags | {DESCRIPTION: _paragraphs(*lines, self._files()) or None})

    def of_trials(self) -> dict[int, Figures]:
        summary, trials, outcome = self._summary, self._record.trials, Outcome.of(self._record)
        found = defaultdict[int, Figures](Figures)
        for number in {t.family for t in trials.values() if t.role == "confirm"}:
            found[number] |= _standing(trials[number], "finalist", finalist="true")
        for method, best in {summary.method: summary.best, **summary.baselines}.items():
            finalist = find_winner(trials, method)
            if not (best and finalist and best.trial == finalist.trial.number):
                continue  # there is none yet, or the summary is a moment behind the record
            if outcome and (result := outcome.result_of(finalist)):
                for run, test in zip(finalist.tested, result.tests, strict=False):
                    found[run.number] |= Figures({"test": test}, {STANDING: "tested"})
                found[best.trial] |= self._chosen(finalist.trial, best)
            elif method == summary.method:
                found[best.trial] |= self._leading(finalist.trial)
        return found

    def _chosen(self, trial: Trial, best: Winner) -> Figures:
        """Describe a method's winner, once the sweep has scored it."""
        export, is_own = self._summary.export, trial.method == self._summary.method
        label = place = "winner" if is_own else "best baseline"
        if export and export.name == trial.method:
            place = "exported"
            lines = [self._files(f"these settings, as trained in trial {best.exported_trial}")]
        else:
            lines = [self._files(), self._export_hint(trial)]
        source = f"its {best.confirmations} confirmation runs" if best.confirmations else "this run"
        lines.append(
            f"The `summary_` metrics are summary.json's, and their validation is from {source}."
            " `validation` and `search_score` are the search's, which flatters its winner."
        )
        tags = {ORDER: _order(place), DESCRIPTION: _paragraphs(*lines)}
        tags |= {"winner": "true"} if is_own else {}
        return _standing(trial, label, **tags) | Figures({"test": best.test, **_scores(best)})

    def _leading(self, trial: Trial) -> Figures:
        """Describe the leader. It gets no scores yet, because they could never be deleted."""
        note = _paragraphs("This trial leads so far.", self._export_hint(trial))
        return _standing(trial, "leading", **{ORDER: _order("winner"), DESCRIPTION: note})

    def _export_hint(self, trial: Trial) -> str:
        command = f"semisweep export {self._summary.id} --method {trial.method} --out DIR"
        return f"For the config and model of these settings alone, run:\n\n    {command}"

    def _files(self, held: str = "") -> str:
        """Point to the export in the parent run's artifacts, and say what it holds."""
        if (export := self._summary.export) is None:
            return ""
        config = run_link("config", self._parent_page, "best/config.yaml")
        model = run_link("model", self._parent_page, "best/model")
        held = markdown_text(held or describe_export(export.model_dump()))
        return f"The sweep's {config} and {model} hold {held}."


def _standing(trial: Trial, label: str, **tags: str) -> Figures:
    return Figures({}, {STANDING: label, NAME: run_name(trial, label), **tags})


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _scores(best: Winner) -> dict[str, float | None]:
    low, high = best.test_interval or (None, None)
    scores = {"validation": best.validation, "test": best.test, "test_low": low, "test_high": high}
    scores["test_exported"] = best.test_exported
    return {f"summary_{name}": value for name, value in scores.items()}
