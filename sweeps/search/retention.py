"""Decides which checkpoints a sweep keeps, and deletes the rest."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from sweeps.store.ranking import find_winner, leaders
from sweeps.store.record import Record, Trial
from trainables.jobs import checkpoint_path
from trainables.storage import StoragePath

_LEADERS_KEPT = 3
PREDICTIONS, EARLIER_PREDICTIONS = "predictions.parquet", "earlier.parquet"
"""These lie among the checkpoints. They are the export's, and those of the warm start's export."""


class Retention:
    def __init__(self, folder: StoragePath, record: Record) -> None:
        self.folder, self._record = folder, record
        stems = (name.removesuffix(".safetensors") for name in folder.names())
        self._held = {int(stem) for stem in stems if stem.isdigit()} & record.trials.keys()
        """These trials may have a checkpoint."""
        self._reruns = {t.number for t in record.trials.values() if t.role != "search"}

    def expect(self, trial: Trial) -> None:
        self._held.add(trial.number)
        if trial.role != "search":
            self._reruns.add(trial.number)

    def has(self, trial: int | str) -> bool:
        """Return whether the trial of this number, or this simple model, has a checkpoint."""
        return checkpoint_path(self.folder, trial).exists()

    def share_trunks(self, families: Sequence[tuple[Trial, list[Trial]]]) -> None:
        """Copy each trunk's checkpoint to its siblings. Without one, they train from scratch."""

        def copy(family: tuple[Trial, list[Trial]]) -> None:
            with suppress(FileNotFoundError):
                content = checkpoint_path(self.folder, family[0].number).read()
                for sibling in family[1]:
                    checkpoint_path(self.folder, sibling.number).write(content)

        for sibling in chain.from_iterable(siblings for _, siblings in families):
            self.expect(sibling)
        self.folder.each(copy, [family for family in families if family[1]])

    def delete_unneeded(self) -> None:
        """Keep only the checkpoints of unfinished and leading trials. Call this after a commit."""
        every = self._record.trials
        confirmed = {every[number].family for number in self._reruns}
        trials = {number: every[number] for number in sorted(self._held | self._reruns | confirmed)}
        live = [trial for trial in trials.values() if trial.state == "running"]
        kept = {trial.number for trial in live}
        for method in {trial.method for trial in trials.values()}:
            kept.update(trial.number for trial in leaders(trials.values(), method)[:_LEADERS_KEPT])
            if best := find_winner(trials, method):
                kept.update(run.number for run in (*best.runs, *best.finals))
        confirming = {trial.family for trial in live if trial.role == "confirm"}
        kept.update(number for number in self._reruns if every[number].family in confirming)
        for number in self._held - kept:
            self._record.writer.once_durable(checkpoint_path(self.folder, number).delete)
        self._held &= kept

    def delete_partial_files(self) -> None:
        """Remove the partial files that killed workers left. No worker may be running."""
        for name in self.folder.names():
            if name.startswith("."):
                (self.folder / name).delete()
