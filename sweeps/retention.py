"""Which checkpoints a sweep's folder holds."""

import shutil
from contextlib import suppress
from pathlib import Path

from sweeps.folder import replacing
from sweeps.record import Trial
from sweeps.standings import champion, leaders
from trainables.jobs import checkpoint_path

_LEADERS_KEPT = 3


def share_trunk(folder: Path, trunk: Trial, sibling: Trial) -> None:
    """Without the trunk's checkpoint, a sibling trains to the same point by itself."""
    with suppress(FileNotFoundError), replacing(checkpoint_path(folder, sibling.number)) as partial:
        shutil.copyfile(checkpoint_path(folder, trunk.number), partial)


def tidy(folder: Path, trials: dict[int, Trial]) -> None:
    """Keep those of unfinished and leading trials only."""
    live = [trial for trial in trials.values() if trial.state == "running"]
    kept = {trial.number for trial in live}
    for method in {trial.method for trial in trials.values()}:
        kept.update(trial.number for trial in leaders(trials.values(), method)[:_LEADERS_KEPT])
        if best := champion(trials, method):
            kept.update(run.number for run in best.runs)
    unsettled = {trial.family for trial in live if trial.role == "confirm"}
    kept.update(t.number for t in trials.values() if t.role == "confirm" and t.family in unsettled)
    for path in folder.glob("*.safetensors"):
        if path.stem.isdigit() and int(path.stem) not in kept:
            path.unlink()
