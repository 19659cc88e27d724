"""Remembers on which cluster each submitted sweep is, so that commands need only its id."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sweeps.environment import home, in_ray_job
from sweeps.store.folder import write_text


@dataclass(frozen=True)
class Submission:
    id: str
    address: str
    storage: str | None = None
    created: float = field(default_factory=time.time)

    def remember(self) -> None:
        submission_path(self.id).parent.mkdir(parents=True, exist_ok=True)
        write_text(submission_path(self.id), json.dumps(asdict(self)))


def submission_path(sweep_id: str) -> Path:
    return home() / "submitted" / f"{sweep_id}.json"


def forget(sweep_id: str) -> None:
    """Forget a submission, except in a Ray job, whose machine may be the one that submitted it."""
    if not in_ray_job():
        submission_path(sweep_id).unlink(missing_ok=True)


def remembered() -> dict[str, Submission]:
    paths = (home() / "submitted").glob("*.json")
    return {path.stem: Submission(**json.loads(path.read_bytes())) for path in paths}
