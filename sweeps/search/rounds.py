"""Doubles a search's trials for as long as the validation rows show that more trials do better."""

import math
from collections.abc import Collection

from sweeps.search.method_search import MethodSearch
from sweeps.spec.preparing import Prepared

_STANDARD_ERRORS = 1.5
"""A smaller lead than this is often chance, since it is the best of several scores."""


class Rounds:
    """All methods have the same rounds, so that a baseline is tuned as much as its rival.

    The trials' scores decide everything, so a resumed sweep comes to the same decisions.
    """

    def __init__(self, prepared: Prepared, searches: Collection[MethodSearch]) -> None:
        self._searches, self._metric = searches, prepared.spec.search.metric
        self._rows = len(prepared.dataset.validation)
        self._size = prepared.spec.search.min_trials or prepared.spec.search.trials
        self._before = 0
        """Each method had this many trials before the present round."""
        self.is_settled = False
        """If true, the search stopped short of its most trials, since more gained nothing."""
        while any(search.asked > self._size for search in searches):
            self._double()

    @property
    def may_grow(self) -> bool:
        return not self.is_settled and any(each.budget < each.most for each in self._searches)

    def end_round(self) -> None:
        """Begin another round, or settle. Call this when every trial of a round has ended."""
        if any(map(self._has_improved, self._searches)):
            self._double()
        else:
            self.is_settled = True

    def _double(self) -> None:
        self._before, self._size = self._size, 2 * self._size
        for search in self._searches:
            search.budget = min(self._size, search.most)

    def _has_improved(self, search: MethodSearch) -> bool:
        """Return whether this round's best clearly beats the starts and the earlier rounds.

        A round of starts alone shows nothing, so another follows it.
        """
        old, new = list[float](), list[float]()
        for place, trial in enumerate(search.trials()):
            if trial.state == "complete":
                is_old = place < self._before or search.is_start(trial)
                (old if is_old else new).append(trial.score())
        has_drawn = not all(map(search.is_start, search.trials()[self._before :]))
        if not old or not new:
            return not old or (not has_drawn and search.asked < search.most)
        return min(old) - min(new) > _STANDARD_ERRORS * self._standard_error(min(old))

    def _standard_error(self, score: float) -> float:
        """Treat a score as a rate. Two more hits and misses keep a 0 from seeming certain."""
        rows = self._rows + 4
        mean = (score * self._rows + 2) / rows
        is_rate = self._metric != "log_loss" and mean < 1
        return math.sqrt(mean * (1 - mean if is_rate else 1) / rows)
