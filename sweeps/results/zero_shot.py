"""Compares the export with what its encoder's own decoder hears, on the same clips."""

import numpy as np

from sweeps.results.intervals import gap_interval
from sweeps.results.scored import Contender
from sweeps.results.summary import ZeroShot
from sweeps.spec.encoded import zero_shot_store
from sweeps.spec.preparing import Prepared
from trainables.scoring.transcripts import score_transcripts


def zero_shot(prepared: Prepared, best: Contender) -> ZeroShot | None:
    store = zero_shot_store(prepared, best.encoder) if best.encoder else None
    if store is None or store.missing()[0]:
        return None
    dataset, (rows, texts) = prepared.dataset, store.transcripts()
    split = dataset.test if best.test else dataset.validation
    own_rows, scores = (best.test_rows, best.test) if best.test else (best.rows, best.held_out)
    # An encoded data set numbers only the rows that it uses.
    places = {row: place for place, row in enumerate(dataset.used_rows()[own_rows])}
    is_shared = np.isin(rows, list(places))
    if not is_shared.any():
        return None
    rows, labels = rows[is_shared], dict(zip(split.rows, split.labels, strict=True))
    references = np.array([labels[row] for row in rows], object)
    theirs = score_transcripts(texts[is_shared], references, prepared.spec.search.metric)
    ours = scores[0][np.array([places[row] for row in rows])]
    return ZeroShot(
        encoder=store.recipe.source.name,
        clips=len(rows),
        score=theirs.value,
        export_score=ours.value,
        is_better=gap_interval([theirs], [ours])[0] > 0,
    )
