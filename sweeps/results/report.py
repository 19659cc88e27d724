"""Hands a sweep's record to the HTML report. It needs neither the data nor users' code."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from dashboards.report.page import render
from dashboards.report.tables import Classes, Mistake, Pair, Row, Sweep
from dashboards.text import describe_reading
from sweeps.results.importance import importance
from sweeps.results.pairing import change
from sweeps.results.predictions import Predictions
from sweeps.results.study import axes_of
from sweeps.results.summary import Summary
from sweeps.spec.frames import describe_source
from sweeps.spec.loading import read_stored
from sweeps.spec.schema import Spec
from sweeps.store.folder import Folder, write_text
from sweeps.store.ranking import ranked
from sweeps.store.record import Record
from trainables.errors import InputError
from trainables.methods import get_method


@dataclass(frozen=True)
class Source:
    spec: Spec
    record: Record
    summary: Summary
    predictions: Predictions | None

    @classmethod
    def open(cls, folder: Folder, state: Mapping[str, Any]) -> Self:
        """``state`` knows better than the summary whether the sweep is still running."""
        spec = read_stored(folder.spec)
        if not folder.summary.exists():
            raise InputError(f"{spec.id}: has not started training, so there is nothing to report.")
        summary = Summary.model_validate_json(folder.summary.read_bytes())
        if state["status"] != summary.status:
            summary = summary.model_copy(
                update={k: state[k] for k in ("status", "error", "verdict")}
            )
        return cls(spec, Record(folder.journal), summary, Predictions.of(folder))


def write_report(sources: Sequence[Source], path: Path) -> None:
    write_text(path, render([*map(_sweep, sources)], _pairs(sources)))


def _sweep(source: Source) -> Sweep:
    spec, record = source.spec, source.record
    axes, names = axes_of(spec.params), [field.name for field in fields(Row)]
    rows = {n: Row(*(getattr(trial, name) for name in names)) for n, trial in record.trials.items()}
    own = ranked(record.trials.values(), spec.method)
    scored = source.predictions.scored() if source.predictions else None
    has_classes = scored and scored.about.classes
    return Sweep(
        summary=source.summary.model_dump(mode="json"),
        source=describe_source(spec.data.source),
        fingerprint=spec.data_fingerprint or "",
        model={name: value for name, value in spec.model.items() if value is not None},
        reading=list(describe_reading(reading)) if (reading := record.get("reading")) else [],
        notes=record.get("notes", []),
        axes=axes,
        late=(late := _late_params(source)),
        is_grid=spec.search.sampler == "grid",
        trials=list(rows.values()),
        ranked=[rows[trial.number] for trial in own if not trial.diverged],
        importance=importance(own, axes, late),
        classes=_classes(scored) if scored and has_classes else None,
        mistakes=_mistakes(scored) if scored and has_classes else [],
    )


def _late_params(source: Source) -> set[str]:
    """Return those that act only after the trunk. Of a user's own method, siblings show them."""
    if ":" not in (method := source.spec.method):
        return set(get_method(method).after_trunk)
    trials = source.record.trials
    siblings = (t for t in trials.values() if (t.method, t.role) == (method, "search"))
    return {k for t in siblings for k, v in t.params.items() if trials[t.family].params[k] != v}


def _classes(found: Predictions) -> Classes:
    names = found.about.classes
    pairs = np.stack([found.codes("label", names), found.codes("prediction", names)], 1)
    cells, counts = np.unique(pairs, axis=0, return_counts=True)
    return Classes(
        {(names[a], names[b]): int(n) for (a, b), n in zip(cells, counts, strict=True)}, names
    )


def _mistakes(found: Predictions) -> list[Mistake]:
    return [
        Mistake(
            label=row["label"],
            prediction=row["prediction"],
            confidence=row["confidence"],
            place=row["file"] or f"{row['source'].rpartition('/')[2]}, row {row['row']}",
            text=row["input"] or "",
            image=b64encode(row.get("image") or b"").decode(),
        )
        for row in found.table.take(found.confident_mistakes()).to_pylist()
    ]


def _pairs(sources: Sequence[Source]) -> list[Pair]:
    """Compare each sweep with the first, in the first one's metric."""
    first, *others = sources

    def compared(other: Source, test: bool) -> dict[str, Any] | None:
        if not first.predictions or not other.predictions:
            return None
        found = change(
            other.predictions.part(test), first.predictions.part(test), first.summary.metric
        )
        return found.model_dump() if found else None

    return [
        Pair(
            has_predictions=bool(first.predictions and other.predictions),
            held_out=compared(other, test=False),
            test=compared(other, test=True),
        )
        for other in others
    ]
